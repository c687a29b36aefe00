"""Python stacks on the page: the lane of functions, and the flame graph of lost time."""

import pytest
from report.jobs import MS, US, session
from report.viewer import everything_in

import nsysan
from nsysan._render.html.flame import find_flames
from nsysan._render.timeline.build import build_timeline
from nsysan._render.timeline.model import TONES

MAIN = ("main", "/home/wanjiru/job/train.py", 20)
DUMPS = ("dumps", "/usr/lib/python3.11/json/__init__.py", 231)


def scoring(trace, score="score"):
    """Four steps of 20 ms, sampled every millisecond.

    GPU     ████████████
    Python  forward()   score()  → dumps() in its last 2 ms
    """
    trace.capture_range()
    for step, begun in enumerate(range(0, 80 * MS, 20 * MS)):
        trace.range(f"step {step}", begun, begun + 20 * MS)
        trace.kernel(begun + 10 * US, begun + 12 * MS, launch=(begun + US, begun + 5 * US))
        trace.kernel(
            begun + 19_990 * US, begun + 20 * MS, launch=(begun + 19_980 * US, begun + 19_985 * US)
        )
        for ms in range(20):
            inner = [("forward", MAIN[1], 5)] if ms < 9 else [(score, MAIN[1], 9)]
            trace.python(begun + ms * MS + 500 * US, *[DUMPS] * (ms >= 18), *inner, MAIN)
    return trace


def test_a_function_is_coloured_just_where_it_lies_under_the_hole(trace):
    timeline = build_timeline(session(scoring(trace).write()).attribution, [], 10**6, {})
    (marks,) = [lane.marks for lane in timeline.groups[1].lanes if lane.kind == "python"]
    found = [
        (*timeline.names[marks.name[i]], marks.start[i] / MS, TONES[marks.tone[i]])
        for i in range(3)
    ]
    assert found == [
        ("forward()", "train.py:5, 9 samples", 0, "call"),
        ("score()", "train.py:9, 3 samples", 9, "call"),
        ("score()", "train.py:9, 8 samples", 12, "host_compute"),
    ]


def test_the_flame_graph_holds_lost_time_only_with_the_figures_of_the_finding(trace):
    work = session(scoring(trace).write())
    flames, (finding,) = find_flames(work.findings), work.diagnosis.findings
    (flame,) = flames.lost
    (main,) = flame.root.children
    (score,) = main.children
    assert flames.samples == finding.functions[0].samples == 32
    assert flame.weight == finding.functions[0].cost_ns
    assert (score.label, score.location, score.basis) == (
        "score()",
        "train.py:9",
        "32 of 32 samples",
    )
    assert [(box.label, box.own, box.share) for box in score.children] == [("dumps()", False, 0.25)]


def test_deep_stacks_share_one_root_and_lose_the_frames_that_all_have(trace):
    outer = [(f"outer{n}", MAIN[1], n) for n in range(40)]
    trace.kernel(0, MS).kernel(21 * MS, 22 * MS, launch=(21 * MS - 9, 21 * MS - 5))
    for ms in range(1, 21):
        trace.python(ms * MS + 500 * US, *[("inner", MAIN[1], 99)] * (ms % 2) * 3, *outer)
    box, rows = find_flames(session(trace.write()).findings).lost[0].root, []
    while box.children:
        (box,) = box.children
        rows.append((box.label, box.share))
    assert rows == [("outer2()", 1), ("outer1()", 1), ("outer0()", 1), *[("inner()", 0.5)] * 3]


def test_an_input_finding_leads_to_the_stacks_of_the_workers(trace):
    work = session(scoring(trace).write())
    frames = work.events.frames
    work.events.worker_samples = {[each.function for each in frames].index("dumps"): 70}
    flames = find_flames(work.findings)
    assert flames.key_of("input_pipeline", 0) == flames.workers.key
    assert flames.workers.root.children[0].basis == "70 of 70 samples"


def test_a_finding_links_to_its_functions_and_the_address_holds_the_zoom(trace, view, tmp_path):
    nsysan.report(scoring(trace, "<i>score").write(), output=tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    tip = page.hover("Python, every 1.00 ms", sum(page.span) / 2 + 5 * MS)
    assert (
        tip.startswith("<i>score\n") and "Kept the GPU idle: CPU code" in tip and "8 samples" in tip
    )
    page.click("text=Show the functions")
    assert page.in_sight(".flame") and "from 32 samples" in page.text(".flames h2")

    def share():
        whole, box = (page.shown(s).bounding_box() for s in (".flame", ".flame .library"))
        return box["width"] / whole["width"]

    assert share() == pytest.approx(0.25, abs=0.01)
    page.click(".flame .library")
    assert share() == pytest.approx(1, abs=0.01)
    page.back()
    assert share() == pytest.approx(0.25, abs=0.01)


def test_no_token_or_home_in_a_range_or_a_frame_reaches_the_page(trace, tmp_path):
    token = "hf_0123456789abcdef"
    scoring(trace, f"score_{token}_in /home/wanjiru/data/x")
    trace.row("META_DATA_CAPTURE", name="PROCESS_0:ENVIRONMENT_VARIABLE", value=f"HF_TOKEN={token}")
    trace.row("META_DATA_CAPTURE", name="PROCESS_0:ENVIRONMENT_VARIABLE", value="USER=wanjiru")
    trace.range(f"wanjiru loads /home/wanjiru/data/shard.tar with {token}", 13 * MS, 19 * MS)
    nsysan.report(trace.write(), output=tmp_path / "page.html")
    text = everything_in(tmp_path / "page.html")
    assert "shard.tar with <removed>" in text and "score_<removed>_in" in text
    assert [word for word in (token, "wanjiru", "/home") if word in text] == []
