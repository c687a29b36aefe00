"""How large the report of a long trace is, and how soon it can be used.

    python benchmarks/report_scale.py FOLDER [INPUT...]

FOLDER keeps the inputs of benchmarks/speed, which are built if missing. Exits 1 on a missed target.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright
from speed import inputs

MOST_BYTES, MOST_SECONDS = 15e6, 3
LOADS = 3
# The heaviest page is that of a trace just small enough to keep every event.
inputs.INPUTS["kept-whole"] = ("long-workers", partial(inputs.repeated, copies=4))
DEFAULT = ["resnet", "launch-bound", "kept-whole"]
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def browse(browser: Browser, file: Path) -> tuple[float, float]:
    """Seconds until the page is drawn and answers clicks, and then to draw the whole run."""
    context = browser.new_context(offline=True, viewport={"width": 1920, "height": 1080})
    page = context.new_page()
    began = time.perf_counter()
    page.goto(file.as_uri())
    page.wait_for_selector("html[data-ready]")
    page.evaluate(PAINTED)
    ready = time.perf_counter()
    page.evaluate(f"document.querySelector('[data-view=whole]').click(); {PAINTED}")
    zoomed = time.perf_counter()
    context.close()
    return ready - began, zoomed - ready


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="INPUT", default=DEFAULT)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(inputs.INPUTS):
        parser.error(f"no input {min(unknown)}; choose from {', '.join(inputs.INPUTS)}")
    if not (chromium := next(filter(None, map(shutil.which, BROWSERS)), None)):
        parser.error("Chromium is needed on PATH")
    arguments.folder.mkdir(parents=True, exist_ok=True)

    missed = False
    print("| input | kernels | file | usable after | zoom to the whole run |\n" + "|---" * 5 + "|")
    for name in arguments.names:
        trace = inputs.build(name, arguments.folder)
        with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
            file = Path(scratch, "report.html")
            command = [sys.executable, "-m", "nsysan", "report", trace, "-o", file, "--no-cache"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            browser = playwright.chromium.launch(executable_path=chromium)
            loads = [browse(browser, file) for _ in range(LOADS)]
            size = file.stat().st_size
        ready, zoom = map(statistics.median, zip(*loads, strict=True))
        kernels = inputs.rows(trace, inputs.KERNEL)
        print(f"| {name} | {kernels:,} | {size / 1e6:.1f} MB | {ready:.1f} s | {zoom:.2f} s |")
        missed |= size >= MOST_BYTES or ready > MOST_SECONDS
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
