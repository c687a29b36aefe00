"""One figure has one meaning, and says which."""

import re

import pytest
from report.jobs import MS, US, unmapping
from report.test_timeline import lane, marks, timeline_of
from report.viewer import everything_in

import nsysan
from nsysan._render import changes, phrases
from nsysan._render.timeline.model import TONES


def row_of(file, name):
    row = re.search(rf'<tr tabindex="0" data-find="{name}">(.*?)</tr>', everything_in(file), re.S)
    return re.findall(r'<td class="number"[^>]*>([^<]+)</td>', row[1])


def test_counts_are_for_a_step_like_the_times_beside_them(trace, tmp_path):
    unmapping(trace.range("the whole program", -900 * MS, 900 * MS), [2] * 4)
    nsysan.report(trace.write(), output=(page := tmp_path / "page.html"), step_name="step")
    assert row_of(page, "forward") == ["1", "2", "30.0 µs", "5.99 ms"]
    assert row_of(page, "memcpy host → device, pageable")[0] == "1"
    assert row_of(page, "the whole program")[2] == "10.0 ms"


def test_the_parts_of_what_changed_add_up_to_the_step_and_hold_the_rest(recorded, cli):
    paths = recorded("long-baseline"), recorded("streams")
    result = nsysan.compare(*paths)
    whole, parts = changes.whole(result), {p.name: own for p, own in changes.parts(result)}
    steps = [1e9 / run.steps_per_s for run in result.runs]
    assert [whole.before_ns, whole.after_ns] == pytest.approx(steps, rel=1e-6)
    assert parts["idle"][0].name == "input_pipeline" and parts["copy"] == []
    assert re.search(r"\n  idle .*\n    of which input_pipeline ", cli("compare", *paths).out)


def test_the_headlines_share_is_found_among_the_kinds_under_it(recorded, cli):
    said = " ".join(cli("diagnose", recorded("gpt-fp32")).out.split())
    assert "but 85% of that is float32 matrix products" in said and "70% matrix products" in said
    assert "without tensor cores is 70% under matrix products + 15% under attention." in said


def test_a_stragglers_cost_is_set_beside_all_that_the_others_wait(recorded):
    job = nsysan.ranks(recorded("rank0"), recorded("rank1"), jobs=1)
    said = re.findall(r"([\d.]+) (m|µ)s", phrases.straggler_cost(job))
    other, own, cost = (float(n) * (MS if unit == "m" else US) for n, unit in said[:3])
    assert cost == pytest.approx(job.straggler.cost_per_step_ns, rel=0.01)
    assert other - own == pytest.approx(cost, rel=0.03)


def test_a_thread_that_feeds_two_gpus_lies_under_both_with_a_lane_for_each(trace):
    for device in (0, 1):
        trace.kernel(100, 900 - device, device=device, launch=(20 + 2 * device, 21 + 2 * device))
    trace.kernel(0, 10, device=1, launch=(-5, -4), thread=77)
    timeline = timeline_of(trace.kernel(0, 10, launch=(-9, -8), thread=66), window="gpu")
    assert [
        group.device if group.device is not None else group.feeds for group in timeline.groups
    ] == [0, 1, [0, 1]]
    assert timeline.groups[-1].title.endswith("for GPUs 0 and 1")
    assert [marks(timeline, f"Launches on GPU {n}")[0][1] for n in (0, 1)] == [20, 22]


def test_launches_are_coloured_only_where_the_gpu_waits_for_them(trace):
    # kernel █ █ █ █████████
    # launch ▪ ▪ ▪ ▪▪
    for time in range(0, 40 * US, 10 * US):
        trace.kernel(time + 4 * US, time + 10 * US, launch=(time + US, time + 3 * US))
    trace.kernel(40 * US, 90 * US, launch=(35 * US, 37 * US))
    tones = lane(timeline_of(trace, window="gpu"), "CUDA calls").marks.tone
    assert [TONES[tone] for tone in tones] == ["launch_overhead"] * 3 + ["call"]


def test_calls_too_short_for_a_label_share_one(recorded, view, tmp_path):
    nsysan.report(recorded("tiny"), output=tmp_path / "page.html")
    labels = view(tmp_path / "page.html").texts(".lanes .textpoint")
    assert any(re.match(r"\d{3} calls: \w*Launch", label) for label in labels)


def test_the_note_on_copying_does_not_name_a_copy_where_memsets_take_the_time(recorded):
    notes = {
        n: phrases.budget_notes(nsysan.open(recorded(n)).diagnose().devices[0])
        for n in ("tiny", "workers")
    }
    assert notes["tiny"]["copy"] == "mostly memsets" and "pageable" in notes["workers"]["copy"]
