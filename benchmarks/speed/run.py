"""Time nsysan beside its peers on long traces. Exits 1 if a target is missed.

With --write, the tables replace those between the markers in docs/measurements.md.
"""

import argparse
import compileall
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import inputs
import psutil
import targets
from measure import Cost, measure, seconds_of_others, typical

import nsysan
from nsysan._base.errors import NsysanError
from nsysan._capture.locate import find_nsys

HERE = Path(__file__).resolve().parent
DOC = HERE.parents[1] / "docs" / "measurements.md"
LARGE = ["resnet", "launch-bound"]
PROFILED = [
    ("gaps", "resnet"),
    ("diagnose", "resnet"),
    ("report", "resnet"),
    ("diagnose", "pytorch"),
    ("gaps", "three-steps"),
]
NSYSAN = [sys.executable, "-m", "nsysan"]
JSON_LOAD = "import json, sys; json.load(open(sys.argv[1]))"
BREAKDOWN = """
import os, sys
from hta.trace_analysis import TraceAnalysis
folder, name = os.path.split(os.path.abspath(sys.argv[1]))
TraceAnalysis({0: name}, folder).get_temporal_breakdown(visualize=False)
"""
HTA_VERSION = "from importlib.metadata import version; print(version('HolisticTraceAnalysis'))"


class Bench:
    def __init__(self, folder: Path, scratch: Path, nsys: Path, hta: str | None) -> None:
        self.folder, self.scratch, self.nsys, self.hta = folder, scratch, nsys, hta
        self.cache = scratch / "cache"
        self.costs: dict[tuple[str, str | None], list[Cost]] = defaultdict(list)
        # As pip installs it: a checkout may have no bytecode, and an edit would empty the cache.
        package = shutil.copytree(Path(nsysan.__file__).parent, scratch / "site" / "nsysan")
        compileall.compile_dir(package, quiet=1, force=True)
        places = {"PYTHONPATH": str(package.parent), "XDG_CACHE_HOME": str(self.cache)}
        self.environment = os.environ | places

    def round(self) -> None:
        """Each command once, so that a slow minute falls on all of them alike."""
        for name in LARGE:
            path = inputs.build(name, self.folder)
            self._analyze(name)
            for command in targets.FIRST_RUNS:
                self._first_run(command, f"{name}-tenth")
                self._first_run(command, name)
                if command == "gaps":
                    for again in targets.LATER_RUNS:
                        self._time(targets.later(again), name, [*NSYSAN, *again.split(), path])
        for run in targets.SMALL_RUNS:
            for _ in range(targets.SHORT_REPEATS if run in targets.SHORT_RUNS else 1):
                self._first_run(*run)
        for _ in range(targets.SHORT_REPEATS):
            self._analyze("three-steps")
        self._pytorch()

    def headline(self) -> None:
        for name in LARGE:
            self._analyze(name)
            self._first_run("diagnose", name)

    def _analyze(self, name: str) -> None:
        path = inputs.build(name, self.folder)
        self._time(targets.PEER, name, [self.nsys, "analyze", "-r", "gpu_gaps:gap=0", path])

    def _pytorch(self) -> None:
        path = inputs.build("pytorch", self.folder)
        if self.hta:
            self._time(targets.HTA, "pytorch", [self.hta, "-c", BREAKDOWN, path])
        for _ in range(targets.JSON_REPEATS):
            self._time(targets.JSON_LOAD, "pytorch", [sys.executable, "-c", JSON_LOAD, path])
            for name in ("pytorch-gzip", "pytorch-tenth", "pytorch"):
                self._first_run("diagnose", name)
            self._time(targets.later("diagnose"), "pytorch", [*NSYSAN, "diagnose", path])

    def stages(self, command: str, name: str) -> dict[str, float]:
        shutil.rmtree(self.cache, ignore_errors=True)
        watched = [sys.executable, HERE / "stages.py", found := self.scratch / "stages.json"]
        measure([*watched, *self._arguments(command, name)], self.environment)
        return json.loads(found.read_text())

    def _first_run(self, command: str, name: str | None) -> None:
        shutil.rmtree(self.cache, ignore_errors=True)
        self._time(command, name, [*NSYSAN, *self._arguments(command, name)])

    def _arguments(self, command: str, name: str | None) -> list[str | Path]:
        output = ["-o", self.scratch / "report.html"] if command == "report" else []
        return [command, *([inputs.build(name, self.folder)] if name else []), *output]

    def _time(self, label: str, name: str | None, command: list[str | Path]) -> None:
        self.costs[label, name].append(cost := measure(command, self.environment))
        print(f"{name or '':20}{label:20}{cost.seconds:6.2f} s", file=sys.stderr)


def setting(bench: Bench, rounds: int, others: float) -> list[str]:
    cpu = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        cpu = next(iter(re.findall(r"model name\s*: (.+)", info.read_text())), cpu)
    version = subprocess.check_output([bench.nsys, "--version"], text=True).split()[-1]
    peers = f"nsys {version.split('-')[0]}"
    if bench.hta:
        hta = subprocess.check_output([bench.hta, "-c", HTA_VERSION], text=True).strip()
        peers += f" and {targets.HTA} {hta}"
    lines = [
        f"Measured on {os.cpu_count()} cores of an {cpu} with "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, under {platform.system()} and Python "
        f"{platform.python_version()},",
        f"beside {peers}. Other programs kept {others:.1f} cores busy.",
        f"Times are {f'the median of {rounds} runs' if rounds > 1 else 'of one run'}. Those of "
        f"`--help` and three-steps are the median of {rounds * targets.SHORT_REPEATS},",
        f"and those of `diagnose` and `json.load` on JSON of {rounds * targets.JSON_REPEATS}.",
        "",
        "| input | kernels | CUDA calls | MB |",
        "|---|--:|--:|--:|",
    ]
    for name in [*LARGE, "pytorch"]:
        path = inputs.build(name, bench.folder)
        kernels, calls = inputs.counts(path)
        lines.append(f"| {name} | {kernels:,} | {calls:,} | {path.stat().st_size / 1e6:.0f} |")
    return lines


def make_ready(bench: Bench, names: list[str]) -> None:
    for name in names:
        with inputs.build(name, bench.folder).open("rb") as file:
            while file.read(2**24):  # else whichever runs first would wait for the disk
                pass
    os.sync()  # else the first round shares the machine with the writing of its inputs


def headline(bench: Bench, rounds: int) -> dict[str, str]:
    make_ready(bench, LARGE)
    for _ in range(rounds):
        bench.headline()
    costs = {key: typical(each) for key, each in bench.costs.items()}
    return {"speed": "\n".join(targets.against_peer(costs, LARGE))}


def tables(bench: Bench, rounds: int) -> dict[str, str]:
    make_ready(bench, [*inputs.INPUTS, *inputs.JSON_INPUTS])
    began, before = time.perf_counter(), seconds_of_others()
    for _ in range(rounds):
        bench.round()
    others = max(0.0, seconds_of_others() - before) / (time.perf_counter() - began)
    costs = {key: typical(each) for key, each in bench.costs.items()}
    stages = {run: bench.stages(*run) for run in PROFILED}
    parts = [
        setting(bench, rounds, others),
        targets.against_peer(costs, LARGE),
        targets.against_json_peers(costs),
        targets.growth(costs),
        targets.small(costs),
    ]
    return {
        "speed": "\n\n".join("\n".join(lines) for lines in parts),
        "profile": "\n".join(targets.profile(stages)),
    }


def rewrite(text: str, found: dict[str, str]) -> str:
    for name, table in found.items():
        start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
        text = f"{text[: text.index(start)]}{start}\n{table}\n{text[text.index(end) :]}"
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="update docs/measurements.md")
    mode.add_argument("--quick", action="store_true", help="only diagnose, at 5 million kernels")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each command (1)")
    parser.add_argument("--inputs", type=Path, help="keep the inputs here for next time (2.3 GB)")
    parser.add_argument("--nsys", help="the nsys to compare with")
    parser.add_argument("--hta", metavar="PYTHON", help=f"a Python that has {targets.HTA}")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    try:
        nsys = find_nsys(options.nsys)
    except NsysanError as error:
        parser.error(str(error))
    if options.hta and not (
        shutil.which(options.hta) and subprocess.call([options.hta, "-c", HTA_VERSION]) == 0
    ):
        parser.error(f"{options.hta} is not a Python that has HolisticTraceAnalysis")
    with tempfile.TemporaryDirectory(prefix="nsysan-speed-") as scratch:
        (folder := options.inputs or Path(scratch)).mkdir(parents=True, exist_ok=True)
        bench = Bench(folder, Path(scratch), nsys, options.hta)
        found = (headline if options.quick else tables)(bench, options.rounds)
    print("\n\n".join(found.values()))
    if options.write:
        DOC.write_text(rewrite(DOC.read_text(encoding="utf-8"), found), encoding="utf-8")
    return int(targets.MISSED in found["speed"])


if __name__ == "__main__":
    sys.exit(main())
