"""The page keeps the reader's place."""

import pytest
from report.jobs import MS, unmapping
from support.builder import TraceBuilder

import nsysan

FIX = "[data-place=fix-pinned_async_copy]"


@pytest.fixture(scope="module")
def loaded(view, tmp_path_factory):
    """Steps of 20 ms, and then four runs with steps of 10 ms."""
    folder = tmp_path_factory.mktemp("place")
    names = ("slow", "quick", "quick-with-workers", "quick-on-streams", "quick-prefetched")
    for name in names:
        unmapping(trace := TraceBuilder(folder), [12 if name == "slow" else 2] * 4)
        trace.write(folder / f"{name}.sqlite")
    nsysan.report(*(folder / f"{n}.sqlite" for n in names), output=folder / "p.html", cache=False)
    return view(folder / "p.html")


@pytest.fixture
def page(loaded):
    loaded.resize(1280)
    loaded.follow("run=1")
    yield loaded
    assert loaded.problems == []


def top(page, selector):
    return (
        page.shown(selector).first.bounding_box()["y"]
        - page.shown(".tabs").bounding_box()["height"]
    )


def scroll(page, selector, to):
    page.page.evaluate("by => scrollBy(0, by)", top(page, selector) - to)
    page.settle()


def test_an_open_fix_stays_open_and_in_place_over_a_resize_a_reload_and_a_link(page, view):
    page.click(".finding .what")  # which closes it
    page.page.reload()
    page.wait()
    assert page.shown(FIX).count() == 0
    page.click(".plan [data-at^=fix-]")
    scroll(page, ".finding", 120)
    for width in (480, 900, 1280):
        page.resize(width)
        assert top(page, ".finding") == pytest.approx(120, abs=2)
    scroll(page, ".finding", 60)
    page.page.reload()
    page.wait()
    assert top(page, ".finding") == pytest.approx(60, abs=2) and page.in_sight(FIX)
    assert page.shown(f"{FIX}:focus").count() == 1
    assert view(page.page.url).in_sight(FIX)


def test_a_section_that_was_only_scrolled_to_stays_and_a_table_keeps_its_order(page):
    page.click(".gaps th:has-text('At')")
    order = page.texts(".gaps tbody td:first-child")
    scroll(page, ".timeline", 0)
    page.resize(480)
    assert top(page, ".timeline") == pytest.approx(0, abs=2)
    page.page.reload()
    page.wait()
    assert top(page, ".timeline") == pytest.approx(0, abs=2)
    assert page.texts(".gaps tbody td:first-child") == order


def test_another_tab_has_the_same_section_search_and_zoom_until_it_is_given_its_own(page):
    page.search("gemm")
    page.click("[aria-label='Zoom in']")
    page.click("[aria-label='Zoom in']")
    scroll(page, ".timeline", 100)
    start, end = page.span
    page.click(".tabs button:text-is('quick')")
    assert (page.text(".of-run"), page.text(".matches")) == ("quick", "4 matches")
    assert top(page, ".timeline") == pytest.approx(100, abs=2)
    assert page.span[1] - page.span[0] == pytest.approx(end - start, abs=2)
    assert sum(page.span) / 2 % (10 * MS) == pytest.approx(5 * MS, abs=0.4 * MS)

    page.click("[data-view=whole]")
    page.click(".tabs button:text-is('slow')")
    assert page.span == pytest.approx((start, end), abs=2) and page.text(".matches") == "4 matches"
    page.click(".tabs button:text-is('quick')")
    assert page.span == (0, 40 * MS)


def test_another_ranks_tab_shows_the_same_moment(recorded, view, tmp_path):
    files = recorded("rank0"), recorded("rank1")
    nsysan.report(*files, output=tmp_path / "job.html")
    page = view(tmp_path / "job.html")
    page.click_cell(1, 6)
    page.click(".tabs button:text-is('rank 0')")
    steps = nsysan.open(files[0]).steps().steps
    middle = steps[0].start_ns + sum(page.span) / 2
    assert page.text(".of-run") == "rank 0" and steps[6].start_ns < middle < steps[6].end_ns


def test_every_tab_shows_in_a_narrow_window_and_covers_nothing_that_is_jumped_to(page):
    page.resize(480)
    page.click(".contents [data-at=ranges]")
    tabs = [tab.bounding_box() for tab in page.shown(".tabs button").all()]
    assert len(tabs) == 5 and all(0 <= t["x"] < t["x"] + t["width"] <= 480 for t in tabs)
    assert page.in_sight(".ranges h2")


def test_a_jump_by_keyboard_takes_the_focus_along_and_back_returns_it(page):
    page.shown(".plan [data-at^=fix-]").first.press("Enter")
    page.settle()
    assert page.shown(f"{FIX}:focus").count() == 1
    page.back()
    assert page.shown(".plan [data-at^=fix-]:focus").count() == 1
