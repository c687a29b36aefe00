"""Traces too large for memory: the check beforehand, and a window that reads only its part."""

import re

import pytest
from support import kineto
from support.timelines import load

import nsysan
from nsysan._base import memory
from nsysan._base.errors import NsysanError
from nsysan._formats import registry
from nsysan._formats.nsys import window as nsys_window
from nsysan._formats.nsys.format import EXPORT

GB = 10**9


@pytest.fixture
def large(monkeypatch):
    """Scales the thresholds down to the recordings at hand."""
    monkeypatch.setitem(vars(EXPORT), "large_bytes", 0)
    monkeypatch.setattr(nsys_window, "MARGIN_OPS", 1200)
    monkeypatch.setattr(memory, "FIXED", 10_000)


def window_of(trace, first, last):
    steps = trace.steps().steps
    start, length = steps[0].start_ns, steps[-1].end_ns - steps[0].start_ns
    return start + int(first * length), start + int(last * length)


@pytest.mark.parametrize(
    ("name", "margin"), [("long-workers", 1200), ("tiny", 600), ("two-processes", 200)]
)
@pytest.mark.parametrize("shares", [(0, 0.2), (0.41, 0.63), (0.85, 1)])
@pytest.mark.slow
def test_a_part_gives_what_the_whole_gives(recorded, request, monkeypatch, name, margin, shares):
    path = recorded(name)
    start, end = window_of(nsysan.open(path), *shares)
    whole = nsysan.open(path, window=f"{start}ns:{end}ns")
    wanted = whole.gaps().devices, whole.overlap().devices, whole.steps().steps
    request.getfixturevalue("large")
    monkeypatch.setattr(nsys_window, "MARGIN_OPS", margin)
    only = nsysan.open(path, window=f"{start}ns:{end}ns")
    assert (only.gaps().devices, only.overlap().devices, only.steps().steps) == wanted
    assert "part_read" in [warning.id for warning in only.gaps().warnings]
    events, everything = load(path, span=(start, end)), load(path)
    assert len(events.ops) < 0.75 * len(everything.ops)
    assert len(events.calls) < 0.75 * len(everything.calls)


def test_another_window_of_an_open_trace_is_not_answered_from_the_first_part(recorded, request):
    path = recorded("long-workers")
    early, late = (
        "{}ns:{}ns".format(*window_of(nsysan.open(path), at, at + 0.1)) for at in (0, 0.8)
    )
    wanted = [nsysan.open(path, window=window).gaps().devices for window in (late, "gpu")]
    request.getfixturevalue("large")
    trace = nsysan.open(path, window=early, cache=False)
    trace.gaps()
    assert [trace.gaps(window=window).devices for window in (late, "gpu")] == wanted


def test_a_window_given_to_a_method_reads_only_its_part(recorded, large, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1_500_000)
    trace = nsysan.open(recorded("long-workers"))
    assert "part_read" in [warning.id for warning in trace.gaps(window="1s:1.2s").warnings]


@pytest.mark.parametrize(("window", "words"), [("99s:", "ends at 3.9"), (":-1s", "begins at 0")])
def test_a_window_beyond_the_recording(recorded, large, window, words):
    with pytest.raises(NsysanError, match=words):
        nsysan.open(recorded("long-workers"), window=window).gaps()


@pytest.mark.parametrize("cached", [False, True])
def test_the_suggested_window_fits(recorded, large, monkeypatch, cli, cached):
    path = recorded("long-workers")
    if cached:
        load(path)
    monkeypatch.setattr(memory, "available", lambda: 1_500_000)
    code, out, err = cli("gaps", path)
    assert (code, out) == (2, "")
    assert "1.50 MB is available" in err
    assert cli("gaps", path, "--window", re.search(r"--window (\S+s)", err)[1]).code == 0


def test_nothing_fits(recorded, large, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1000)
    with pytest.raises(NsysanError, match="Free some memory"):
        registry.read(recorded("long-workers"))


def test_python_frames_give_way_where_memory_is_short(tmp_path, large, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 100_000)
    frames = [kineto.event("python_function", "a.py(1): f", at, 1) for at in range(8000)]
    path = kineto.write(tmp_path / "t.json", kineto.document(*frames, *kineto.training()))
    events = registry.read(path)
    assert (len(events.ops), len(events.samples)) == (12, 0)
    assert [notice.id for notice in events.capture.notices] == ["frames_dropped"]


def test_json_stops_before_memory_runs_out(tmp_path, large, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1000)
    path = kineto.write(tmp_path / "t.json", kineto.document(*kineto.training(steps=200)))
    with pytest.raises(NsysanError, match="record fewer steps"):
        registry.read(path)


VERSION_1 = {
    "memory/job/memory.limit_in_bytes": 3 * GB // 10,
    "memory/job/memory.usage_in_bytes": 2 * GB // 10,
    "memory/job/memory.stat": "total_active_file 3\ntotal_inactive_file 4\n",
}
VERSION_2 = {
    "job/step/memory.max": "max",
    "job/memory.max": 3 * GB // 10,
    "job/memory.current": 2 * GB // 10,
    "job/memory.stat": "anon 9\nactive_file 3\ninactive_file 4\n",
}


@pytest.mark.parametrize(
    ("line", "files"), [("4:memory:/job/step", VERSION_1), ("0::/job/step", VERSION_2)]
)
def test_the_limit_of_a_container_or_scheduler(tmp_path, monkeypatch, line, files):
    for name, text in {"own": f"1:cpu:/\n{line}\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "own")
    assert memory.available() == GB // 10 + 7
