"""How large the report of a long trace is, and how soon it can be used.

    python benchmarks/report_scale.py FOLDER [INPUT...]

FOLDER keeps the inputs of benchmarks/speed, which are built if missing. Exits 1 on a missed target.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

from speed import inputs

MOST_BYTES, MOST_SECONDS = 15e6, 3
LOADS = 3
# The heaviest page is that of a trace just small enough to keep every event.
inputs.INPUTS["kept-whole"] = ("long-workers", partial(inputs.repeated, copies=4))
DEFAULT = ["resnet", "launch-bound", "kept-whole"]
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
# No debugger is attached, as with Playwright: it makes V8 parse plotly several times over.
PROBE = """<script>
const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
new MutationObserver(async () => {
  await painted();
  const ready = performance.now();
  document.querySelector("[data-view=whole]").click();
  await painted();
  console.log(`timed ${ready} ${performance.now() - ready}`);
}).observe(document.documentElement, { attributeFilter: ["data-ready"] });
</script>"""
WAIT_FOR_BROWSER = '<meta http-equiv="refresh" content="3; url=probed.html">'
FLAGS = [
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--enable-logging=stderr",
    "--window-size=1920,1080",
]


def browse(chromium: str, file: Path) -> tuple[float, float]:
    """Seconds until the page is drawn and answers clicks, and then to draw the whole run."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "probed.html").write_bytes(file.read_bytes() + PROBE.encode())
        (start := Path(folder, "start.html")).write_text(WAIT_FOR_BROWSER)
        command = [chromium, *FLAGS, f"--user-data-dir={folder}/profile", start.as_uri()]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
            (patience := threading.Timer(120, browser.terminate)).start()
            try:
                for line in browser.stderr or ():
                    if match := re.search(r"timed ([\d.]+) ([\d.]+)", line):
                        return float(match[1]) / 1000, float(match[2]) / 1000
            finally:
                patience.cancel()
                browser.terminate()
    sys.exit("The page never became ready.")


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
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "report.html")
            command = [sys.executable, "-m", "nsysan", "report", trace, "-o", file, "--no-cache"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            loads = [browse(chromium, file) for _ in range(LOADS)]
            size = file.stat().st_size
        ready, zoom = map(statistics.median, zip(*loads, strict=True))
        kernels = inputs.rows(trace, inputs.KERNEL)
        print(f"| {name} | {kernels:,} | {size / 1e6:.1f} MB | {ready:.1f} s | {zoom:.2f} s |")
        missed |= size >= MOST_BYTES or ready > MOST_SECONDS
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
