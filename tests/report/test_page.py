"""One trace's page, used in a browser."""

import pytest
from report.jobs import MS, unmapping
from report.viewer import frames
from support.builder import TraceBuilder

import nsysan

STEPS = [0, 11 * MS, 21 * MS, 38 * MS, 50 * MS, 63 * MS]


@pytest.fixture(scope="module")
def loaded(view, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    trace = TraceBuilder(folder)
    assert unmapping(trace) == STEPS
    nsysan.report(trace.write(), output=folder / "page.html", cache=False)
    viewer = view(folder / "page.html")
    viewer.opened_on = viewer.span
    return viewer


@pytest.fixture
def page(loaded):
    loaded.search("")
    loaded.click("[data-view=typical]")
    yield loaded
    assert loaded.problems == []


def test_first_screen_has_verdict_speed_budget_and_plan(page):
    assert page.text(".badge") == "Blocking copy to the GPU"
    assert page.text("h1") == "The GPU computes 48% of the time."
    assert page.text(".speed b") == "79.4"
    assert "Freeing host memory 4.60 ms" in page.text(".budget")
    assert "Pin the batch" in page.text(".plan") and "≈" in page.text(".plan")
    page.page.evaluate("scrollTo(0, 0)")
    for part in (".budget", ".plan"):
        box = page.shown(part).bounding_box()
        assert box["y"] + box["height"] < 720


def test_a_float32_job_has_its_kinds_and_opportunities_on_the_first_screen(
    recorded, view, tmp_path
):
    nsysan.report(recorded("gpt-fp32"), output=tmp_path / "page.html")
    page, found = view(tmp_path / "page.html"), nsysan.open(recorded("gpt-fp32")).diagnose()
    speeds = [f"≈ {each.steps_per_s.expected:#.3g}" for each in found.opportunities]
    assert page.texts(".plan b.rate")[2:] == speeds and len(speeds) > 2
    assert page.texts(".plan .gain")[1] == f"{found.opportunities[1].gain - 1:+.1%}"
    assert page.texts(".badge") == ["Little time lost", "Slow kernels"]
    assert "matrix products\n70% float32" in page.text(".by-kind")
    assert page.in_sight(".by-kind") and page.in_sight(".plan .note")
    page.click(".plan [data-at=fix-fused_attention]")
    assert "scaled_dot_product_attention" in page.copied("[data-place=fix-fused_attention]")
    assert page.fits(480)


def test_two_gpus_say_what_is_added_up_and_which_is_outlined(trace, view, tmp_path):
    for device, (stop, resume) in enumerate([(4, 5), (2, 5)]):
        trace.kernel(0, stop * MS, device=device, launch=(-9 + 2 * device, -8 + 2 * device))
        trace.kernel(
            resume * MS,
            9 * MS,
            device=device,
            launch=(5 * MS - 9 + 2 * device, 5 * MS - 8 + 2 * device),
        )
    nsysan.report(trace.write(), output=tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    assert "added up over 2 GPUs" in page.text(".kernels h2")
    page.click(".gaps tr:has-text('3.00 ms')")
    assert page.text(".showing").endswith("outlined on GPU 1")
    second = page.shown(".lane-labels .group:has-text('GPU 1')").evaluate("e => e.offsetTop")
    assert page.outline[1] - page.outline[0] == 3 * MS and page.outline[2] > second
    page.click(".gaps tr:has-text('1.00 ms')")
    assert page.outline[3] < second


def test_opens_on_the_median_step_and_jumps_to_the_worst_and_the_whole(page):
    assert frames(page.opened_on, STEPS[3], STEPS[4], 1.1)
    page.click("[data-view=worst]")
    assert frames(page.span, STEPS[2], STEPS[3], 1.1)
    page.click("[data-view=whole]")
    assert page.span == (0, STEPS[-1])


def test_click_on_a_gap_shows_the_munmap_under_its_hole(page):
    page.click(".gaps tr:has-text('9.01 ms')")
    assert frames(page.span, 23 * MS, 32 * MS, 2.1)
    assert "Idle: Freeing host memory · munmap" in page.hover("Idle, by cause", 27 * MS)
    assert "Kept the GPU idle: Freeing host memory" in page.hover("OS calls", 27 * MS)


def test_click_on_a_finding_zooms_to_its_worst_case(page):
    page.click(".finding button")
    assert frames(page.span, 23 * MS, 32 * MS, 2.6)
    box = page.shown(".lanes").bounding_box()
    assert 0 <= box["y"] < 720


def test_click_on_an_event_zooms_to_it(page):
    page.page.mouse.click(*page.point("Kernels, stream 7", 49 * MS))
    page.settle()
    assert frames(page.span, 48 * MS, 50 * MS, 2)


def test_click_on_a_steps_bar_zooms_to_it(page):
    page.click_bar(1)
    assert frames(page.span, STEPS[1], STEPS[2], 1.1)


def test_drag_pans_and_buttons_zoom(page):
    start, end = page.span
    mouse, (x, y) = page.page.mouse, page.point("Kernels, stream 7", 40 * MS)
    target, _ = page.point("Kernels, stream 7", 45 * MS)
    mouse.move(x, y)
    mouse.down()
    mouse.move(target, y, steps=3)
    mouse.up()
    page.settle()
    assert page.span == pytest.approx((start - 5 * MS, end - 5 * MS), abs=0.05 * MS)
    page.click("[aria-label='Zoom in']")
    assert page.span[1] - page.span[0] == pytest.approx((end - start) / 2)


def test_shift_drag_wheel_and_keys_move_the_view(page):
    mouse, keyboard = page.page.mouse, page.page.keyboard
    first, last = (page.point("Kernels, stream 7", time * MS) for time in (40, 44))
    keyboard.down("Shift")
    mouse.move(*first)
    mouse.down()
    mouse.move(*last, steps=3)
    mouse.up()
    keyboard.up("Shift")
    page.settle()
    assert page.span == pytest.approx((40 * MS, 44 * MS), abs=0.05 * MS)
    page.shown(".lanes").press("ArrowDown")
    page.settle()
    assert page.span == pytest.approx((38 * MS, 46 * MS), abs=0.1 * MS)
    keyboard.down("Control")
    mouse.wheel(0, -50)
    keyboard.up("Control")
    page.page.wait_for_function("() => document.querySelector('.showing').value.startsWith('5.')")


def test_search_counts_dims_the_rest_and_steps_through_matches(page):
    assert any(label.startswith("gemm") for label in page.texts(".lanes .textpoint"))
    page.search("RELU")
    assert page.text(".matches") == "5 matches"
    assert {label.split()[0] for label in page.texts(".lanes .textpoint")} == {"relu"}
    page.click("[aria-label='Next match']")
    page.click("[aria-label='Next match']")
    assert page.text(".matches") == "4 of 5"
    assert frames(page.span, 48 * MS, 50 * MS, 3)
    page.search("no such name")
    assert page.text(".matches") == "No match"


def test_click_on_a_kernels_row_finds_it(page):
    page.click(".kernels tr:has-text('gemm')")
    assert page.text(".matches") == "5 matches"


def test_gaps_sort_by_value_not_by_text(page):
    def lengths():
        return page.texts(".gaps tbody td:nth-child(2)")

    longest_first = ["9.01 ms", "5.01 ms", "4.01 ms", "3.01 ms", "2.01 ms", *["10.0 µs"] * 5]
    page.click(".gaps th:has-text('At')")
    assert lengths()[::2] == ["5.01 ms", "4.01 ms", "9.01 ms", "2.01 ms", "3.01 ms"]
    page.click(".gaps th:has-text('Length')")
    assert lengths() == longest_first
    page.click(".gaps th:has-text('Length')")
    assert lengths() == longest_first[::-1]


def test_theme_switch_repaints_the_charts(page):
    def colours():
        fill = "plot => plot.data.find(trace => trace.name === 'compute').fillcolor"
        backdrop = page.page.evaluate("getComputedStyle(document.body).backgroundColor")
        return backdrop, page.shown(".lanes").evaluate(fill)

    light = colours()
    page.click("#theme")
    assert not set(colours()) & set(light)
    page.click("#theme")
    assert colours() == light
