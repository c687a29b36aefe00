"""A headless Chromium with the network off. Loading is slow, so tests share pages."""

import shutil

import pytest
from report.viewer import Viewer

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module")  # Playwright's event loop must not outlive these tests
def view():
    """`view(file)` loads a report. Any error or request, then or later, fails the tests."""
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("needs Chromium on PATH")
    viewers = []

    def load(file, width=1280, height=720, scheme="light"):
        size = {"width": width, "height": height}
        context = browser.new_context(offline=True, viewport=size, color_scheme=scheme)
        viewers.append(Viewer(context.new_page(), file))
        return viewers[-1]

    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield load
        browser.close()
    assert [problem for viewer in viewers for problem in viewer.problems] == []
