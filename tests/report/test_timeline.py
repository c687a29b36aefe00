"""What goes into a timeline."""

import pytest
from report.jobs import MS, US, flickering, session, unmapping
from support.timelines import training

from nsysan._render.html.content import fold_numbered
from nsysan._render.timeline import downsample, gpu
from nsysan._render.timeline.build import build_timeline
from nsysan._render.timeline.model import OWN_COLOR, TONES, Extent
from nsysan._results.measures import Range


def timeline_of(trace, allowance=10**6, spots=(), **options):
    return build_timeline(session(trace.write(), **options).attribution, list(spots), allowance, {})


def lane(timeline, label):
    return next(each for group in timeline.groups for each in group.lanes if each.label == label)


def marks(timeline, label):
    found = lane(timeline, label).marks
    names = [timeline.names[name][0] for name in found.name]
    return list(zip(names, found.start.tolist(), found.end.tolist(), strict=True))


def totals(cover):
    return {TONES[tone]: int(ns.sum()) for tone, ns in cover.items()}


def test_kernels_and_copies_of_each_stream_have_their_own_lanes(trace):
    device, main, autograd = timeline_of(training(trace)).groups
    lanes = [each.label for each in device.lanes if each.kind in ("kernels", "copies")]
    assert lanes == ["Kernels, stream 7", "Copies, stream 7", "Copies, stream 8"]
    assert [each.label for each in main.lanes] == ["NVTX ranges", "CUDA calls", "OS calls"]
    assert autograd.title == "CPU · autograd thread"


def test_a_range_is_projected_onto_the_work_it_launched(trace):
    unmapping(trace, [3, 3])
    assert marks(timeline_of(trace), "Ranges, on the GPU")[:2] == [
        ("copy batch", 10 * US, 2 * MS),
        ("forward", 5 * MS + 10 * US, 11 * MS),
    ]


def test_ranges_keep_their_colour_and_a_guilty_call_takes_that_of_its_cause(trace):
    unmapping(trace, [3, 3])
    timeline = timeline_of(trace.os("read", 7 * MS, 8 * MS))
    assert OWN_COLOR + 0x00FF00 in lane(timeline, "NVTX ranges").marks.tone
    tones = [TONES[tone] for tone in lane(timeline, "OS calls").marks.tone]
    assert tones == ["memory_unmap", "call", "memory_unmap"]


def test_a_long_free_that_ends_in_a_gap_is_not_grey_but_a_sync_that_returns_is(recorded):
    def long_calls(name):
        calls = lane(
            build_timeline(session(recorded(name)).attribution, [], 10**6, {}), "CUDA calls"
        )
        return {TONES[t] for t in calls.marks.tone[calls.marks.end - calls.marks.start > 10 * MS]}

    assert long_calls("malloc") == {"cuda_alloc"}
    assert long_calls("item") == {"call"}


def test_the_excerpt_of_a_launch_bound_job_is_full_of_launch_overhead(recorded):
    work = session(recorded("tiny"))
    shown = work.diagnosis.findings[0].look_at
    idle = lane(build_timeline(work.attribution, [], 10**6, {}), "Idle, by cause").marks
    idle = idle[(idle.start >= shown.start_ns) & (idle.end <= shown.end_ns)]
    idle = idle[idle.tone == TONES.index("launch_overhead")]
    assert len(idle) > 20 and (idle.end - idle.start).sum() > (shown.end_ns - shown.start_ns) / 2


@pytest.mark.parametrize("allowance", [10**6, 3000])
@pytest.mark.parametrize("name", ["workers", "tiny", "two-processes"])
def test_overview_and_step_bars_add_up_to_what_gaps_says(recorded, name, allowance):
    work = session(recorded(name))
    timeline, (device,) = build_timeline(work.attribution, [], allowance, {}), work.gaps(0).devices
    expected = {"compute": device.compute_ns, "copy": device.copy_ns, **device.causes}
    assert timeline.complete == (allowance == 10**6)
    assert totals(timeline.overview) == totals(timeline.steps.cover) == expected


def test_a_large_trace_keeps_two_steps_and_the_spots_whole_within_its_allowance(trace):
    spot = Extent(None, 40 * MS, 40 * MS + 100 * US)
    timeline = timeline_of(flickering(trace), 6000, [spot])
    assert sum(len(each.marks) for group in timeline.groups for each in group.lanes) <= 6000
    assert timeline.steps_whole and not timeline.complete
    starts = lane(timeline, "Kernels, stream 7").marks.start
    for part, count in ((timeline.typical, 100), (timeline.worst, 100), (spot, 10)):
        assert ((starts >= part.start) & (starts < part.end)).sum() == count
    assert totals(lane(timeline, "Kernels, stream 7").cover) == {"compute": 30 * MS}


def test_the_typical_step_shows_the_hidden_copy_that_most_steps_have(trace):
    time = 0
    for step, length in enumerate([1002, 1003, 999, 998, 1000]):
        trace.range(f"step {step}", time, time + length)
        trace.kernel(time + 2, time + length, launch=(time, time + 1))
        if step < 4:
            trace.h2d(time + 10, time + 60, stream=8, launch=(time + 3, time + 4))
        time += length
    assert timeline_of(trace).typical.name == "step 2"


def test_a_step_too_large_to_keep_whole_is_known_as_such(trace):
    flickering(trace, steps=3, kernels=500)
    assert not timeline_of(trace, 3000).steps_whole


def test_overlapping_kernels_count_once_across_chunks(trace, monkeypatch):
    monkeypatch.setattr(gpu, "CHUNK", 2)
    trace.kernel(0, 50).kernel(10, 20).kernel(30, 60).kernel(40, 45).kernel(90, 100)
    timeline = timeline_of(trace, window="gpu")
    assert totals(lane(timeline, "Kernels, stream 7").cover) == {"compute": 70}


def test_the_least_busy_of_many_streams_share_a_lane(trace):
    for stream in range(1, 10):
        trace.kernel(100 * stream, 100 * stream + stream, stream=stream)
    timeline = timeline_of(trace, window="gpu")
    assert totals(lane(timeline, "Kernels, 4 more streams").cover) == {"compute": 1 + 2 + 3 + 4}
    assert marks(timeline, "Kernels, stream 5") == [("kernel", 500, 505)]


def test_what_has_no_lane_is_named(trace):
    for level in range(downsample.LEVELS + 3):
        trace.range("abcdefghijk"[level], level, 1000 - level)
    for device in range(10):
        trace.kernel(100, 900, device=device, launch=(20 + 2 * device, 21 + 2 * device))
    assert timeline_of(trace).left_out == [
        "2 more GPUs (choose one with --gpu)",
        "3 ranges nested more than 8 deep",
    ]


def test_ranges_numbered_as_they_go_fold_into_one_row():
    batches = [Range(f"Batch {n}", 1, 10, 20, 3, False) for n in range(3)]
    layers = [Range(f"layer {n}", 3, 1, 2, 3, False) for n in range(3)]
    assert fold_numbered(batches + layers) == [Range("Batch N", 3, 30, 60, 9, False), *layers]
