"""The address, Back, reload, links and the keyboard, in a comparison of two runs."""

import pytest
from report.jobs import MS, unmapping
from report.viewer import frames
from support.builder import TraceBuilder

import nsysan


@pytest.fixture(scope="module")
def loaded(view, tmp_path_factory):
    """Steps of 20 ms, and then of 10 ms with another kernel."""
    folder = tmp_path_factory.mktemp("navigation")
    paths = [folder / "slow.sqlite", folder / "quick.sqlite"]
    for path, stall, kernel in zip(paths, (12, 2), ("gemm", "relu_fused"), strict=True):
        unmapping(trace := TraceBuilder(folder), [stall] * 4, kernel=kernel)
        trace.write(path)
    nsysan.report(*paths, output=folder / "page.html", cache=False)
    return view(folder / "page.html")


@pytest.fixture
def page(loaded):
    loaded.follow("run=1")
    yield loaded
    assert loaded.problems == []


def place(page):
    shown = page.text(".of-run"), page.text(".matches"), page.outline
    return *shown, page.shown("input").input_value(), tuple(map(round, page.span))


def test_reload_and_a_pasted_link_land_on_the_same_run_view_and_selection(page, view):
    page.click("#theme")
    page.click(".tabs button:has-text('quick')")
    page.search("relu_")
    page.click("[aria-label='Next match']")
    page.click("[aria-label='Zoom out']")
    page.page.wait_for_function("() => !address.pending")
    before, url = place(page), page.page.url
    assert before[0] == "quick" and before[1].endswith(" of 4") and before[2]

    page.page.reload()
    page.wait()
    assert place(page) == before and page.in_sight(".of-run")
    assert page.page.locator("html").get_attribute("data-theme") == "dark"
    page.click("#theme")
    pasted = view(url)
    assert place(pasted) == before and pasted.in_sight(".of-run")


def test_back_undoes_each_jump_and_all_the_moves_between_two(page):
    page.click(".tabs button:has-text('quick')")
    opened = place(page)
    page.shown(".gaps tbody tr").first.scroll_into_view_if_needed()
    page.click(".gaps tbody tr")
    at_gap = place(page)
    for key in ("ArrowUp", "ArrowRight", "ArrowRight"):
        page.press(key)
    assert len({str(each) for each in (opened, at_gap, place(page))}) == 3

    page.back()
    assert place(page) == at_gap
    page.back()
    assert place(page) == opened and page.in_sight(".gaps tbody tr")
    page.back()
    assert page.text(".of-run") == "slow"


@pytest.mark.parametrize("garbage", ["run=9&view=9-3&mark=x&at=%22]&heat=z&flame=.", "view=end"])
def test_a_damaged_address_opens_the_typical_step(page, garbage):
    typical = place(page)
    page.follow(garbage)
    assert place(page) == typical


def test_a_click_on_the_timeline_gives_it_the_keyboard(page):
    page.page.mouse.click(*page.point("Kernels, stream 7", page.span[0] + 16 * MS))
    page.settle()
    (start, end), scrolled = page.span, page.page.evaluate("scrollY")
    page.press("ArrowDown")
    page.press("ArrowRight")
    assert page.span == pytest.approx((start - 0.1 * (end - start), end + 0.9 * (end - start)))
    assert page.page.evaluate("scrollY") == scrolled and page.outline
    page.press("Escape")
    assert page.outline is None


@pytest.mark.parametrize(("kernel", "run"), [("relu_fused", "quick"), ("gemm", "slow")])
def test_a_changed_kernel_leads_to_a_run_that_has_it(page, kernel, run):
    page.click(f".changes tr:has-text('{kernel}')")
    assert (page.text(".of-run"), page.text(".matches")) == (run, "4 matches")
    assert page.in_sight(".of-run")


def test_a_row_finds_its_whole_name_and_the_next_step_clicked_is_not_washed_out(page):
    page.click(".tabs button:has-text('quick')")
    page.click(".kernels tr:has(td:text-is('relu'))")
    assert page.text(".matches") == "4 matches"  # and not those of relu_fused
    page.click_bar(1)
    assert frames(page.span, 10 * MS, 20 * MS, 1.1) and page.text(".matches") == ""


def test_next_goes_on_from_where_the_view_is(page):
    page.search("gemm")
    page.click("[data-view=whole]")
    page.click("[aria-label='Next match']")
    assert page.text(".matches") == "1 of 4"
    strip = page.shown(".overview").bounding_box()
    page.page.mouse.click(strip["x"] + strip["width"] * 47 / 80, strip["y"] + 10)
    page.press("Enter")
    assert page.text(".matches") == "3 of 4"


def test_a_row_of_the_plan_opens_its_fix(page):
    page.click(".finding[open] .what")
    assert page.shown("[data-place=fix-pinned_async_copy]").count() == 0
    page.click(".plan [data-at^=fix-]")
    assert page.in_sight("[data-place=fix-pinned_async_copy]")
