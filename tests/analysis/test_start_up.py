"""One-time work is not blamed, and steps without their events are doubted."""

import pytest
from analysis.loop import COMPUTE, MS, Loop


@pytest.fixture
def program(trace):
    """A loop whose whole run is recorded, with no ranges."""
    loop = Loop(trace, nvtx=False)
    trace.sql("DELETE FROM DIAGNOSTIC_EVENT")
    return loop


def launch(loop, name, ms):
    loop.work(0.02)
    loop._enqueue(loop.trace.kernel, COMPUTE, ms * MS, name=name)


def set_up(loop):
    loop.cuda("cudaMalloc_v3020", 100)
    for _ in range(4):
        loop.upload(50)
        loop.os("read", 60)
    loop.cuda("cudaFree_v3020", 30)  # cublasCreate
    loop.cuda("cuLibraryLoadData", 40)


def warned(result):
    return {each.id: each.message for each in result.warnings}


def test_one_cold_pass_is_called_start_up_and_gets_no_advice(program):
    set_up(program)
    program.compute(10)
    found = program.trace.open().diagnose()
    assert found.verdict == "inconclusive"
    assert "shows start-up" in found.summary
    assert [(each.id, each.advice) for each in found.findings] == [("blocking_h2d_copy", [])]


def test_a_chosen_window_is_judged_as_it_is(program):
    set_up(program)
    program.compute(10)
    assert program.trace.open().diagnose(window="gpu").verdict == "blocking_io"


@pytest.mark.parametrize("megabytes", [30, 1000])
def test_a_pass_that_keeps_the_gpu_busy_is_still_blamed_on_its_copies(program, megabytes):
    program.cuda("cudaMalloc_v3020", 100)
    program.upload(megabytes)
    program.compute(10)
    assert program.trace.open().diagnose().verdict == "blocking_h2d_copy"


@pytest.mark.parametrize(("pause", "verdict"), [(0, "healthy"), (30, "host_bound")])
def test_without_steps_the_part_after_start_up_is_judged(program, pause, verdict):
    set_up(program)
    program.compute(1, kernels=7)
    began = program.now
    for kernels in (1, 7, 2, 30, 3, 12, 5, 50, 1, 20):  # nothing repeats
        program.work(pause)
        for n in range(kernels):
            launch(program, f"layer_{(n * n + kernels) % 7 if kernels < 12 else kernels % 7}", 1)
    found = program.trace.open().diagnose()
    assert (found.trace.step_count, found.window.kind, found.verdict) == (None, "range", verdict)
    assert abs(found.window.start_ns - began) < MS
    assert "follows the start-up" in warned(found)["no_steps"]


def test_weights_that_load_one_by_one_are_not_steps(program):
    program.cuda("cudaMalloc_v3020", 100)
    for _ in range(60):
        program.os("read", 5)
        program.upload(20)
        launch(program, "cast_to_half", 0.01)
    program.compute(50)
    found = program.trace.open().diagnose()
    assert (found.trace.step_count, found.verdict) == (None, "inconclusive")


@pytest.mark.parametrize(("opening", "steps"), [("indexSelectLargeIndex", False), ("fill", True)])
def test_the_layers_after_an_embedding_are_not_steps(program, opening, steps):
    launch(program, opening, 1)
    for _ in range(12):
        program.compute(5)
    launch(program, "head", 1)
    assert bool(program.trace.open().steps().count) == steps


def test_a_chore_every_16th_step_does_not_make_16_steps_one(program):
    for step in range(160):
        for name in ("sample", "update_grid") * (step % 16 == 0):
            launch(program, name, 0.1)
        for name in ("forward", "loss", "grid_backward", "adam_step"):
            launch(program, name, 1)
        program.item()
    assert program.trace.open().steps().count in (159, 160)


@pytest.mark.parametrize(("call", "steps"), [("cudaMalloc_v3020", 4), (None, 5)])
def test_a_capture_loses_its_slow_first_step_only_if_that_sets_things_up(play, call, steps):
    def job(loop, n):
        if n == 0 and call:
            loop.cuda("cudaFree_v3020", 10)
            loop.cuda(call, 20)
        loop.work(30 * (n == 0))
        loop.compute(20)

    assert play(job, steps=5).steps().count == steps


def test_state_that_goes_down_and_up_again_is_no_batch(play):
    def job(loop, n):
        loop.upload(8, pinned=True)
        loop.compute(2)
        loop.download(8)
        loop.work(30)

    assert "input_pipeline" not in [each.id for each in play(job).diagnose().findings]


def test_steps_whose_cuda_events_are_missing_are_doubted(play):
    def job(loop, n):
        if n < 3:
            loop.compute(20)
            loop.item()
        else:
            loop.work(20)

    found = play(job).diagnose()
    assert found.verdict == "inconclusive"
    assert "in 17 of 20 steps" in warned(found)["dropped_events"]


def test_an_idle_servers_steps_are_not_doubted(play):
    def job(loop, n):
        if n % 4:
            loop.compute(5)
            loop.item()
        else:
            loop.os("sem_clockwait", 100)

    assert "dropped_events" not in warned(play(job).diagnose())
