from contextlib import nullcontext

import pytest
from analysis import jobs
from analysis.loop import COMPUTE, MS, Loop

from nsysan import NsysanError


def test_a_step_lasts_as_long_as_its_gpu_work_not_its_range(play):
    steps = play(jobs.healthy).steps()
    assert (steps.count, steps.source) == (20, "ranges")
    assert steps.steps_per_s == pytest.approx(50, rel=0.002)


def test_steps_tile_the_window(play):
    result = play(jobs.checkpoints).steps()
    edges = [result.window.start_ns, *(step.end_ns for step in result.steps)]
    assert [step.start_ns for step in result.steps] == edges[:-1]
    assert edges[-1] == result.window.end_ns
    assert all(step.total_ns == step.end_ns - step.start_ns for step in result.steps)


@pytest.mark.parametrize("job", [jobs.healthy, jobs.loads_inline, jobs.logs, jobs.checkpoints])
def test_without_ranges_steps_come_from_the_kernels(job, trace):
    loop = Loop(trace, nvtx=False)
    steps = loop.run(job).open().steps()
    assert (steps.count, steps.source) == (20, "kernels")
    assert steps.steps_per_s == pytest.approx(loop.steps_per_s, rel=0.02)


@pytest.mark.parametrize(("ranged", "left_out"), [(True, 0), (False, 2)])
def test_slow_first_steps_are_left_out_only_of_a_whole_program(ranged, left_out, trace):
    def warming_up(loop, n):
        loop.work(200 if n < 2 else 0)
        jobs.reads_loss_only(loop, n)

    Loop(trace).run(warming_up)
    steps = (trace if ranged else trace.drop("DIAGNOSTIC_EVENT")).open().steps()
    assert (steps.count, steps.window.steps_left_out) == (20 - left_out, left_out)


def test_step_name_chooses_the_range(play):
    def accumulates(loop, n):
        for _ in range(3):
            with loop.range("micro"):
                loop.compute(5)

    trace = play(accumulates)
    assert trace.steps().count == 20
    assert trace.steps(step_name="micro").count == 60
    with pytest.raises(NsysanError, match="matches --step-name nothing"):
        trace.steps(step_name="nothing")


def test_no_steps_is_null_and_not_zero(trace):
    result = trace.kernel(0, MS, "a").kernel(2 * MS, 3 * MS, "b").open().steps()
    assert (result.count, result.steps_per_s, result.window.kind) == (None, None, "gpu")
    assert "no_steps" in {warning.id for warning in result.warnings}


def test_steps_after_the_program_stopped_the_profiler_are_not_its_choice(trace):
    loop = Loop(trace)
    loop.run(jobs.healthy, steps=3)
    loop.cuda("cudaProfilerStop_v4000", 40)
    with loop.range("step 3"):
        jobs.healthy(loop, 3)
    steps = trace.open().steps()
    assert (steps.count, round(steps.steps_per_s)) == (3, 50)


def test_the_same_kernels_on_a_second_gpu_are_not_a_second_step(trace):
    for step in range(10):
        for n, (device, name) in enumerate([(0, "a"), (0, "b"), (1, "a"), (1, "b")]):
            at = step * 10 * MS + n * MS
            trace.kernel(at + 9_000, at + MS, name, device=device, launch=(at, at + 5_000))
    assert trace.capture_range().open().steps().count == 10


def forward(loop, layers=24, name=None, waits=False):
    """An embedding, layers of ten kernels, and a head."""
    loop._enqueue(loop.trace.kernel, COMPUTE, MS, name="embedding")
    for layer in range(layers):
        with loop.range(name.format(layer)) if name else nullcontext():
            loop.compute(1)
            if waits:
                loop.item()
    loop._enqueue(loop.trace.kernel, COMPUTE, MS, name="head")


@pytest.mark.parametrize(
    ("around", "layer", "waits", "count"),
    [
        (None, None, False, None),
        (None, "model.blocks.{}", True, None),
        (None, "DecoderLayer", False, None),
        ("request", None, False, 1),
        ("model forward", None, True, 1),
        ("execute_context_1(888)_generation_0(0)", None, False, 1),
    ],
)
def test_the_layers_of_one_pass_are_no_steps(around, layer, waits, count, trace):
    loop = Loop(trace)
    with loop.range(around) if around else nullcontext():
        forward(loop, name=layer, waits=waits)
    assert trace.open().steps().count == count


@pytest.mark.parametrize(("around", "layer"), [("forward", None), (None, "layer {}")])
def test_passes_through_very_many_layers_are_the_steps(around, layer, trace):
    loop = Loop(trace)
    for _ in range(4):
        with loop.range(around) if around else nullcontext():
            forward(loop, 60, layer)
    assert trace.open().steps().count == 4


@pytest.mark.parametrize(("around", "job"), [("train", jobs.healthy), ("my job", jobs.logs)])
def test_a_range_around_the_whole_loop_is_not_its_one_step(around, job, trace):
    loop = Loop(trace)
    with loop.range(around):
        for n in range(20):
            job(loop, n)
    assert trace.open().steps().count == 20


def test_steps_that_could_be_layers_say_so(new_trace):
    def warned(job):
        result = Loop(new_trace(), nvtx=False).run(job).open().steps()
        return "steps_unsure" in {warning.id for warning in result.warnings}

    assert warned(lambda loop, n: loop.compute(5))
    assert not warned(jobs.logs)


@pytest.mark.parametrize("cycle", [2, 4])
def test_tokens_whose_lengths_pick_other_kernels_are_a_step_each(cycle, trace):
    def token(loop, n):
        for _ in range(6):
            loop.compute(1)
            loop._enqueue(trace.kernel, COMPUTE, MS // 10, name=f"attention_align{n % cycle}")
        loop._enqueue(trace.kernel, COMPUTE, MS, name="head")
        loop.item()

    assert Loop(trace, nvtx=False).run(token).open().steps().count == 20


@pytest.mark.parametrize(
    "names",
    [
        ("step[DECODE bs={}]", "step[EXTEND bs=1 toks={}]"),
        ("step[DECODE]", "step[EXTEND]"),
        ("decode {}", "prefill {} tokens"),
        ("step(kind=small, n={})", "step(kind=large, n={}, m=2)"),
    ],
)
def test_a_servers_steps_are_of_several_kinds(names, trace):
    loop = Loop(trace)
    for n, kind in enumerate("00100010000110000100"):
        with loop.range(names[int(kind)].format(n % 7)):
            loop.compute(2 + 9 * int(kind))
    assert trace.open().steps().count == 20


@pytest.mark.parametrize(("tail_ms", "count"), [(100, 30), (0.1, 60)])
def test_of_two_loops_in_a_program_the_one_that_lasts_is_the_steps(tail_ms, count, trace):
    loop = Loop(trace, nvtx=False)
    for _ in range(60):  # autotuning
        loop.compute(1)
        loop.sync()
    loop.work(2000)
    for _ in range(30):
        loop._enqueue(trace.graph, COMPUTE, tail_ms * MS)
        loop.item()
    assert count - 2 <= trace.drop("DIAGNOSTIC_EVENT").open().steps().count <= count


def test_the_layers_of_one_backward_pass_are_no_steps(trace):
    trace.thread_name(101, "pt_autograd_0")
    for n in range(300):
        at, thread = n * MS, 101 if n >= 60 else None
        name = f"backward_{n % 10}" if thread else f"forward_{n}"
        trace.kernel(at + 9_000, at + MS, name, launch=(at, at + 5_000), thread=thread)
    assert trace.open().steps().count is None


@pytest.mark.parametrize(("call", "count"), [("cuModuleLoadData", 5), ("cudaMalloc_v3020", 6)])
def test_a_capture_loses_a_first_step_only_if_that_loads_code(call, count, play):
    def starts_cold(loop, n):
        if n == 0:
            loop.cuda(call, 50)
            loop.work(900)
        loop.compute(20)

    assert play(starts_cold, 6).steps().count == count
