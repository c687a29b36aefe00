import json

import pytest
from analysis import jobs
from analysis.loop import COMPUTE, MS, Loop
from support.timelines import HOOK

VERDICTS = [
    (jobs.healthy, "healthy", None),
    (jobs.copies_aside, "healthy", None),
    (jobs.logs_without_sync, "healthy", None),
    (jobs.reads_loss_only, "healthy", None),
    (jobs.loads_inline, "input_pipeline", "loader_workers"),
    (jobs.copies_pageable, "blocking_h2d_copy", "pinned_async_copy"),
    (jobs.copies_pinned, "unoverlapped_copy", "copy_stream"),
    (jobs.logs, "host_sync", "remove_sync"),
    (jobs.slow_host, "host_bound", "remove_host_work"),
    (jobs.sleeps, "host_bound", "remove_host_work"),
    (jobs.checkpoints, "blocking_io", "remove_blocking_io"),
    (jobs.empties_cache, "allocator_churn", "keep_allocator_cache"),
    (jobs.downloads, "blocking_d2h_copy", "async_d2h_copy"),
    (jobs.tiny, "launch_bound", "cuda_graph"),
    (jobs.communicates, "exposed_communication", None),
]


def warnings(result):
    return {warning.id: warning.message for warning in result.warnings}


@pytest.mark.parametrize("nvtx", [True, False])
@pytest.mark.parametrize(("job", "verdict", "fix"), VERDICTS)
def test_verdict_and_first_fix(job, verdict, fix, nvtx, play):
    result = play(job, nvtx=nvtx).diagnose()
    assert result.verdict == verdict
    assert next((fix for finding in result.findings for fix in finding.fixes), None) == fix


def test_a_blocking_copy_owns_the_stall_after_it(play):
    (finding,) = play(jobs.copies_pageable).diagnose().findings
    assert finding.cost_per_step_ns == pytest.approx(16 * MS, rel=0.01)
    assert any("munmap" in line for line in finding.evidence)


def test_findings_are_ranked_by_cost(play):
    findings = play(jobs.loads_inline).diagnose().findings
    assert [finding.id for finding in findings] == ["input_pipeline", "blocking_h2d_copy"]
    assert findings[0].cost_ns > findings[1].cost_ns


def test_a_stall_every_fifth_step_is_periodic(play):
    (finding,) = play(jobs.checkpoints).diagnose().findings
    assert finding.period_steps == 5
    assert "every 5 steps" in finding.summary


def test_a_lone_stall_is_not_periodic_and_is_pointed_at(play):
    def stalls_once(loop, n):
        jobs.reads_loss_only(loop, n)
        loop.work(100 * (n == 7))

    finding = play(stalls_once).diagnose().findings[0]
    assert (finding.period_steps, finding.worst_step) == (None, "step 7")
    assert finding.look_at.end_ns - finding.look_at.start_ns == pytest.approx(100 * MS, rel=0.01)


@pytest.mark.parametrize(("nvtx", "inferred"), [(True, False), (False, True)])
def test_input_without_a_range_is_marked_as_inferred(nvtx, inferred, play):
    finding = play(jobs.loads_inline, nvtx=nvtx).diagnose().findings[0]
    assert (finding.inferred, "inferred" in finding.summary) == (inferred, inferred)


def test_work_before_the_copy_is_not_input_where_input_has_its_range(play):
    def logs_then_copies(loop, n):
        with loop.range("get batch"):
            loop.work(0.01)
        loop.upload(1, pinned=True)
        jobs.logs(loop, n)

    assert play(logs_then_copies).diagnose().verdict == "host_sync"


def test_pinning_is_not_advised_where_it_is_done(play):
    def pinned_but_blocking(loop, n):
        loop.upload(100, pinned=True, stream=COMPUTE)
        loop.sync("cudaStreamSynchronize_v3020")
        loop.compute(20)

    findings = play(pinned_but_blocking).diagnose().findings
    assert findings
    assert not any("pin_memory" in (a.code or "") for f in findings for a in f.advice)


def marked_sync(loop, compute_ms=20, work_ms=8, **place):
    loop.compute(compute_ms)
    with loop.range(f"sync {json.dumps({'file': 'train.py', **place})}", domain=HOOK):
        loop.item()
    loop.work(work_ms)


def test_the_hooks_marks_give_the_users_line(play):
    def marked(loop, n):
        marked_sync(loop, call="loss.item()", line=84)

    (finding,) = play(marked).diagnose().findings
    assert finding.locations == ["train.py:84"]
    assert "`loss.item()` at train.py:84" in finding.summary
    assert "library" not in " ".join([*finding.evidence, finding.advice[0].text])


def test_printing_a_tensor_is_the_users_sync_though_torch_makes_the_call(play):
    def marked(loop, n):
        marked_sync(loop, call=".item()", line=9, via="torch/_tensor.py:1100")

    (finding,) = play(marked).diagnose().findings
    assert "read them rarely" in finding.advice[0].text
    assert "library" not in " ".join(finding.evidence)


def test_of_a_librarys_syncs_under_one_line_the_costliest_is_named(play):
    def marked(loop, n):
        marked_sync(loop, 10, 3, call=".item()", line=36, via="lib/log.py:3")
        marked_sync(loop, 10, 8, call="bool(tensor)", line=36, via="lib/mask.py:7")

    (finding,) = play(marked).diagnose().findings
    assert finding.locations == ["train.py:36"]
    assert "`bool(tensor)` at train.py:36" in finding.summary
    assert "by a library, at lib/mask.py:7" in " ".join(finding.evidence)
    assert "lib/mask.py:7" in finding.advice[0].text
    assert finding.advice[0].code is None


def test_a_healthy_run_gets_its_top_kernels_and_no_plan(play):
    result = play(jobs.healthy).diagnose()
    assert (result.findings, result.plan, result.warnings) == ([], [], [])
    assert [(k.count, k.total_ns) for k in result.top_kernels] == [(20, 40 * MS)] * 10


def test_missing_evidence_is_said_with_the_flag_that_supplies_it(play):
    said = warnings(play(jobs.sleeps, nvtx=False, os_calls=False).diagnose())
    assert "osrt" in said["no_os_calls"]
    assert "`nsysan profile`, whose hook adds them" in said["no_nvtx"]


def test_launch_bound_says_that_the_profiler_slows_launches(play):
    assert "profiler_slows_launches" in warnings(play(jobs.tiny).diagnose())


def test_queued_work_that_does_not_start_is_inconclusive(trace):
    for n in range(10):
        launch = (n * 10_000, n * 10_000 + 5_000)
        trace.kernel((1 + 10 * n) * MS, (6 + 10 * n) * MS, launch=launch)
    result = trace.open().diagnose()
    assert result.verdict == "inconclusive"
    assert "shared_gpu" in warnings(result)


def test_idle_time_without_launches_is_inconclusive(trace):
    Loop(trace).run(jobs.slow_host)
    assert trace.drop("RUNTIME").open().diagnose().verdict == "inconclusive"


def test_dropped_events_could_be_the_idle_time(trace):
    Loop(trace).run(jobs.slow_host).diagnostic("CUPTI dropped 12 records.")
    result = trace.open().diagnose()
    assert (result.verdict, result.plan) == ("inconclusive", [])
    assert "dropped_events" in warnings(result)


def test_copies_without_any_kernel_have_no_verdict(trace):
    def only_copies(loop, n):
        loop.upload(10)
        loop.work(5)

    assert Loop(trace).run(only_copies).open().diagnose().verdict == "inconclusive"


def test_filling_the_queue_once_is_not_being_launch_bound(play):
    def short(loop, n):
        loop.work(0.8 * (n == 0))
        loop.compute(0.5, kernels=2)

    assert play(short).diagnose().verdict == "healthy"


def with_workers(trace, job):
    trace.thread_name(9, "pt_data_pin").os("poll", 0, MS, thread=9)
    return Loop(trace, nvtx=False).run(job).open().diagnose()


def test_cpu_work_is_not_input_where_workers_do_the_loading(trace):
    def logs_then_copies(loop, n):
        loop.upload(1, pinned=True)
        jobs.logs(loop, n)

    assert with_workers(trace, logs_then_copies).verdict == "host_sync"


def test_a_wait_for_workers_is_input_though_no_copy_follows_it(trace):
    def reads_ahead(loop, n):
        loop.upload(1, pinned=True)
        loop.os("sem_clockwait", 50)
        loop.compute(20)

    result = with_workers(trace, reads_ahead)
    assert (result.verdict, result.findings[0].inferred) == ("input_pipeline", True)
    assert result.plan[0].fix == "loader_workers"


def test_a_checkpoint_just_before_the_batch_is_not_input(play):
    def saves_then_copies(loop, n):
        loop.upload(1, pinned=True)
        jobs.checkpoints(loop, n)

    result = play(saves_then_copies, nvtx=False).diagnose()
    assert (result.verdict, result.plan[0].fix) == ("blocking_io", "remove_blocking_io")


def test_no_more_workers_are_advised_than_there_are_cores(play):
    def very_slow_samples(loop, n):
        with loop.range("get batch"):
            loop.work(2000)
        loop.compute(20)

    result = play(very_slow_samples).diagnose()
    assert "but the host has 32 cores" in result.summary
    assert "`num_workers=32`" in result.findings[0].advice[0].text
    assert result.plan[0].title == "Load with 32 workers"


def test_workers_that_are_forked_each_epoch_should_persist(play):
    def short_epochs(loop, n):
        with loop.range("get batch"):
            if n % 5 == 0:
                loop.os("fork", 100)
                loop.os("poll", 150)
        loop.compute(20)

    result = play(short_epochs).diagnose()
    assert result.findings[0].advice[0].code.endswith("persistent_workers=True, **other_options)")
    assert result.plan[0].title == "Keep the workers from one epoch to the next"
