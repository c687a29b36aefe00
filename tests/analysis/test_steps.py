import pytest
from analysis import jobs
from analysis.loop import MS, Loop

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
