"""Time `nsysan ranks` on jobs of up to 256 ranks. Linux only. Exits 1 if a target is missed.

With --write, the table replaces the one between the markers in docs/measurements.md.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests"))

import inputs  # noqa: E402
from ranks.cluster import Cluster  # noqa: E402

DOC = ROOT / "docs" / "measurements.md"
START, END = "<!-- ranks:start -->", "<!-- ranks:end -->"
SIZES = (32, 64, 128, 256)
WORKERS = 2
MOST_MB = 500
MOST_GROWTH = 1.15  # of the time for a rank, from any smaller job to the largest
# The peak of the command's own process. `wait4` would report its workers' too.
WATCHED = """
import pathlib, sys
from nsysan._cli.app import main
status = pathlib.Path(sys.argv.pop(1))
try:
    main()
finally:
    status.write_text(pathlib.Path("/proc/self/status").read_text())
"""


@dataclass(frozen=True)
class Run:
    label: str
    ranks: int
    seconds: float
    peak_mb: float
    result: dict

    @property
    def ms_a_rank(self) -> float:
        return 1000 * self.seconds / self.ranks


def measure(label: str, files: list[Path], *flags: str) -> Run:
    """The whole command, with an empty cache. A wrong answer stops the benchmark."""
    with tempfile.TemporaryDirectory() as scratch:
        status = Path(scratch, "status")
        command = [sys.executable, "-c", WATCHED, status, "ranks", *files, "--json", *flags]
        began = time.perf_counter()
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"XDG_CACHE_HOME": scratch}
        )
        seconds = time.perf_counter() - began
        if done.returncode:
            sys.exit(f"{label} failed:\n{done.stderr[-2000:]}")
        peak_kb = int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0])
    result = json.loads(done.stdout)
    found = len(result["ranks"]), (result["straggler"] or {}).get("rank")
    if found != (len(files), inputs.STRAGGLER):
        sys.exit(f"{label}, {len(files)} ranks, gave a wrong answer: {result['summary']}")
    print(f"{label:6}{len(files):4} ranks {seconds:6.1f} s", file=sys.stderr)
    return Run(label, len(files), seconds, peak_kb * 1024 / 1e6, result)


def on_dask(files: list[Path], folder: Path) -> Run:
    folder.mkdir()
    cluster = Cluster(folder)
    try:
        cluster.workers(WORKERS)
        return measure("Dask", files, "--scheduler", cluster.address)
    finally:
        cluster.stop()


def table(runs: list[Run], checks: dict[str, bool], file_mb: float) -> str:
    cpu = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return "\n".join(
        [
            f"One run each with {WORKERS} workers, on {os.cpu_count()} cores "
            f"({next(iter(cpu), platform.machine())}), Python {platform.python_version()}.",
            f"A rank has {inputs.STEPS:,} steps in {file_mb:.1f} MB.",
            "",
            "| workers | ranks | seconds | ms a rank | coordinator's peak, MB |",
            "|---|--:|--:|--:|--:|",
            *(
                f"| {r.label} | {r.ranks} | {r.seconds:.1f} | {r.ms_a_rank:.0f} | {r.peak_mb:.0f} |"
                for r in runs
            ),
            "",
            *(f"- {claim}: {'met' if met else '**missed**'}." for claim, met in checks.items()),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="update docs/measurements.md")
    options = parser.parse_args()
    jobs = ("--jobs", str(WORKERS))
    with tempfile.TemporaryDirectory(prefix="nsysan-ranks-") as scratch:
        built = inputs.built(Path(scratch, "built"), SIZES[-1])
        file_mb = built[0].stat().st_size / 1e6
        os.sync()  # else the first run shares the machine with the writing of its inputs
        *smaller, largest = [measure("local", built[:size], *jobs) for size in SIZES]
        dask = on_dask(built, Path(scratch, "dask"))
    runs = [*smaller, largest, dask]
    growth = largest.ms_a_rank / min(run.ms_a_rank for run in smaller)
    checks = {
        f"Linear time, a rank of {largest.ranks} taking at most {MOST_GROWTH} times as long as "
        f"one of any smaller job ({growth:.2f})": growth <= MOST_GROWTH,
        f"The coordinator under {MOST_MB} MB": all(run.peak_mb < MOST_MB for run in runs),
        "The same JSON from Dask as from local processes": dask.result == largest.result,
    }
    print(found := table(runs, checks, file_mb))
    if options.write:
        text = DOC.read_text(encoding="utf-8")
        text = f"{text[: text.index(START)]}{START}\n{found}\n{text[text.index(END) :]}"
        DOC.write_text(text, encoding="utf-8")
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
