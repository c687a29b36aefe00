"""`export --to perfetto`, read back as JSON."""

import gzip
import json
import random
from collections import Counter, defaultdict
from decimal import Decimal

import pytest
from report.jobs import MS, session, unmapping
from support.timelines import training

import nsysan
from nsysan._render.timeline import batches


@pytest.fixture
def export(cli, tmp_path):
    """The slices, with their track's name and with times in nanoseconds."""

    def run(path):
        target = tmp_path / "out.perfetto.json.gz"
        assert cli("export", path, "--to", "perfetto", "-o", target, "--force").code == 0
        events = json.loads(gzip.decompress(target.read_bytes()), parse_float=Decimal)[
            "traceEvents"
        ]
        tracks = {e["tid"]: e["args"]["name"] for e in events if e["ph"] == "M" and "tid" in e}
        slices = [e | {"track": tracks[e["tid"]]} for e in events if e["ph"] == "X"]
        return [e | {"start": e["ts"] * 1000, "end": (e["ts"] + e["dur"]) * 1000} for e in slices]

    return run


def of(slices, category):
    return [(e["name"], e["start"], e["end"]) for e in slices if e["cat"] == category]


def depth(slices):
    """The deepest nesting. Perfetto drops a slice that crosses another of its track."""
    stacks, deepest = defaultdict(list), 0
    for event in sorted(slices, key=lambda e: e["start"]):
        stack = stacks[event["tid"]]
        while stack and stack[-1] <= event["start"]:
            stack.pop()
        assert not stack or event["end"] <= stack[-1]
        stack.append(event["end"])
        deepest = max(deepest, len(stack))
    return deepest


def test_every_kind_of_event_has_its_track(trace, export):
    assert Counter(e["track"] for e in export(training(trace).write()) if e["cat"] != "idle") == {
        "Steps": 4,
        "Kernels, stream 7": 12,
        "Copies, stream 7": 4,
        "Copies, stream 8": 4,
        "NVTX ranges, main thread": 8,
        "CUDA calls, main thread": 28,
        "OS calls, main thread": 4,
        "Profiler and loading, main thread": 4,
        "CUDA calls, autograd thread 2": 4,
    }


def test_idle_time_is_named_by_cause_and_call(trace, export):
    unmapping(trace, [3, 4])
    holes = [e for e in export(trace.write()) if e["name"] == "memory_unmap"]
    assert of(holes, "idle") == [
        ("memory_unmap", 2 * MS, 5 * MS),
        ("memory_unmap", 13 * MS, 17 * MS),
    ]
    assert holes[0]["args"] == {"call": "munmap"}


@pytest.mark.parametrize("name", ["workers", "two-processes", "workers.pt.trace"])
def test_nothing_is_lost_between_chunks_and_causes_match_gaps(recorded, export, monkeypatch, name):
    monkeypatch.setattr(batches, "CHUNK", 200)
    slices, work = export(recorded(name)), session(recorded(name))
    counts, events = Counter(e["cat"] for e in slices), work.events
    assert counts["gpu_kernel"] + counts["gpu_copy"] == len(events.ops)
    host = (events.calls, events.os_calls, events.ranges)
    assert [counts["cuda"], counts["os"], counts["range"]] == [len(table) for table in host]
    (device,), causes = work.gaps(0).devices, Counter()
    for cause, start, end in of(slices, "idle"):
        causes[cause] += (end - start) * (device.start_ns <= start < device.end_ns)
    assert +causes == device.causes
    assert depth(slices) > 1


def test_arrows_join_a_launch_to_its_work_but_never_point_back(trace, export):
    trace.kernel(100, 200, "after", launch=(10, 20)).kernel(300, 400, "before", launch=(310, 320))
    ends = [e for e in export(trace.write()) if "bind_id" in e]
    assert {(e["start"], "flow_out" in e, "flow_in" in e) for e in ends} == {
        (10, True, False),
        (100, False, True),
    }
    assert len({e["bind_id"] for e in ends}) == 1


def test_events_that_cross_or_nest_deeply_get_more_tracks(trace, export, monkeypatch):
    monkeypatch.setattr(batches, "CHUNK", 7)
    pick = random.Random(0)
    for start in pick.sample(range(5000), 300):
        trace.kernel(start, start + pick.randint(1, 60))
    for level in range(300):
        trace.range("deep", level, 6000 - level)
    slices = export(trace.write())
    assert len(of(slices, "gpu_kernel")) == len(of(slices, "range")) == 300
    assert depth(slices) == batches.DEPTH


def test_times_are_exact_and_moved_only_to_avoid_negatives(new_trace, export):
    late = 10**15 + 1
    assert of(export(new_trace().kernel(late, late + 7).write()), "gpu_kernel") == [
        ("kernel", late, late + 7)
    ]
    early = new_trace().kernel(5, 9, launch=(-1500, 2)).write()
    assert of(export(early), "gpu_kernel") == [("kernel", 1505, 1509)]


def test_any_name_survives(trace, export):
    name = '"},{"ph":"X"}\\ \n\x1b µ 🙂'
    assert of(export(trace.kernel(0, 9).range(name, 0, 9).write()), "range") == [(name, 0, 9)]


def test_the_export_does_not_pass_for_a_recording(trace, export, tmp_path):
    export(training(trace).write())
    with pytest.raises(nsysan.NsysanError):
        nsysan.open(tmp_path / "out.perfetto.json.gz").gaps()
