"""Real recordings on an H200. Speeds are what each program printed; the verdicts are
model-labelled from the fault that was planted."""

import pytest

import nsysan

CLEAN = 42.607


@pytest.mark.parametrize(
    ("name", "steps_per_s", "verdict", "top_cause"),
    [
        ("clean", CLEAN, "healthy", "device_gap"),
        ("streams", 16.37, "healthy", None),
        ("graph", 1289.226, "healthy", None),
        ("long-baseline", 5.728, "input_pipeline", "input_pipeline"),
        ("starved", 7.818, "input_pipeline", "input_pipeline"),
        ("long-workers", 10.132, "blocking_h2d_copy", "memory_unmap"),
        ("whole-no-nvtx", 10.131, "blocking_h2d_copy", "memory_unmap"),
        ("item", 28.056, "host_sync", "host_compute"),
        ("sleep", 22.808, "host_sync", "host_sleep"),
        ("mid-sync", 28.783, "host_sync", "host_compute"),
        ("log-then-copy", 25.224, "host_sync", "host_compute"),
        ("checkpoint", 15.423, "blocking_io", "file_io"),
        ("malloc", 40.594, "allocator_churn", "cuda_alloc"),
        ("d2h", 11.731, "blocking_d2h_copy", None),
        ("tiny", 231.665, "launch_bound", "launch_overhead"),
        ("rank0", 8.957, "waiting_on_peer", "host_wait"),
    ],
)
def test_speed_verdict_and_cause(name, steps_per_s, verdict, top_cause, recorded):
    result = nsysan.open(recorded(name)).diagnose()
    causes = result.devices[0].causes
    assert result.trace.steps_per_s == pytest.approx(steps_per_s, rel=0.03)
    assert result.verdict == verdict
    assert top_cause in (None, max(causes, key=causes.get))


@pytest.mark.parametrize(
    ("name", "fix", "measured"),
    [
        ("item", "remove_sync", 42.624),
        ("mid-sync", "remove_sync", CLEAN),
        ("sleep", "remove_host_work", CLEAN),
        ("checkpoint", "remove_blocking_io", CLEAN),
        ("malloc", "keep_allocator_cache", CLEAN),
        ("d2h", "async_d2h_copy", 42.398),
        ("starved", "loader_workers", 15.682),
        ("long-workers", "pinned_async_copy", 15.682),
    ],
)
def test_prediction_is_within_three_percent(name, fix, measured, recorded):
    predicted = nsysan.open(recorded(name)).predict(fix).steps_per_s
    assert predicted.expected == pytest.approx(measured, rel=0.03)
    assert predicted.low <= measured <= predicted.high


def test_the_baseline_alone_foretells_the_whole_ladder(recorded):
    plan = nsysan.open(recorded("long-baseline")).diagnose().plan
    assert [step.fix for step in plan] == ["loader_workers", "pinned_async_copy", "copy_stream"]
    for step, measured in zip(plan, (10.132, 15.682, 16.427), strict=True):
        assert step.low <= measured <= step.high


def test_the_stall_of_workers_is_munmap_in_copy_batch(recorded):
    gap = nsysan.open(recorded("workers")).gaps().devices[0].gaps[0]
    assert (gap.call, gap.range) == ("munmap", "copy batch")


def test_overlap_tells_a_hidden_pinned_copy_from_an_exposed_pageable_one(recorded):
    def upload(name):
        copy = nsysan.open(recorded(name)).overlap().devices[0].copies[0]
        return copy.direction, copy.memory, round(copy.hidden_ns / copy.total_ns)

    assert upload("workers") == ("host_to_device", "pageable", 0)
    assert upload("streams") == ("host_to_device", "pinned", 1)


def test_three_steps_cannot_show_whether_eight_workers_keep_up(recorded):
    def warned(name):
        return "too_few_steps" in {w.id for w in nsysan.open(recorded(name)).diagnose().warnings}

    assert warned("workers")
    assert not warned("long-workers")
