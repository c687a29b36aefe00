"""Record the jobs under `nsysan profile`, and keep scrubbed traces with each job's own clock.

python benchmarks/hook/record.py faults|profilers|overhead|samples FOLDER
python benchmarks/hook/check.py FOLDER
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import nsysan

JOBS = Path(__file__).parent / "jobs"
FAULTS = ("none", "item", "loader", "checkpoint")
WARMUP = 10
SETTLING = 5  # steps after a wait, until queues and caches are steady again


class Case(NamedTuple):
    name: str
    job: str
    hook: bool
    fault: str = "none"
    steps: int = 20
    #: The steps after which it lets the other jobs have a turn.
    pauses: tuple[int, ...] = ()
    flags: tuple[str, ...] = ()
    profiler: str = "nsys"
    samples: bool = True


def fault_cases() -> list[Case]:
    return [
        Case(f"{job.removeprefix('with_')}-{fault}{'' if hook else '-unmarked'}", job, hook, fault)
        for hook in (True, False)
        for fault in FAULTS
        for job in ("plain", "with_lightning", "with_trainer")
        if hook or job != "plain"
    ]


def profiler_cases() -> list[Case]:
    return [
        Case(f"wide-{fault}-{profiler}", "wide", True, fault, profiler=profiler)
        for fault in ("item", "loader")
        for profiler in ("nsys", "torch")
    ]


def overhead_rings() -> list[list[Case]]:
    """The jobs of a ring start together, and those with the hook alternate with those without."""
    rings = []
    for name, job, flags, runs, turns, length in (
        ("mlp8", "tiny", (), 8, 24, 25),
        ("mlp40", "tiny", ("--layers", "40"), 4, 14, 15),
        ("plain", "plain", (), 3, 5, 17),
        ("fp32", "plain", ("--no-tf32",), 4, 5, 15),  # GPU-bound even on a slow host
        ("lightning", "with_lightning", (), 3, 5, 17),
    ):
        pauses = tuple(WARMUP + 1 + turn * length for turn in range(turns + 1))
        case = Case("", job, False, steps=turns * length + 2, pauses=pauses, flags=flags)
        rings.append(
            [
                case._replace(name=f"overhead-{name}-{side}-{run}", hook=side == "hook")
                for run in range(runs)
                for side in ("hook", "nsys")
            ]
        )
    return rings


def sample_ring(runs: int = 4, turns: int = 12, length: int = 105) -> list[Case]:
    """Both sides have the hook. A turn is long enough for some ten samples."""
    pauses = tuple(WARMUP + 1 + turn * length for turn in range(turns + 1))
    case = Case("", "tiny", True, steps=turns * length + 2, pauses=pauses)
    return [
        case._replace(name=f"overhead-samples-{side}-{run}", samples=side == "on")
        for run in range(runs)
        for side in ("on", "off")
    ]


def step_times(case: Case, ends: list[float]) -> list[float]:
    """Seconds a step, in each turn."""
    spans = [(first + SETTLING, last) for first, last in pairwise(case.pauses)]
    spans = spans or [(WARMUP, WARMUP + case.steps)]
    return [(ends[last - 1] - ends[first - 1]) / (last - first) for first, last in spans]


def idle_share(trace: Path) -> float | None:
    """Of the median step, which leaves out those that wait for their turn."""
    try:
        steps = nsysan.open(trace).steps().steps
    except nsysan.NsysanError:  # a run without a GPU
        return None
    return statistics.median(step.idle_ns / step.total_ns for step in steps) if steps else None


def planted(case: Case) -> str | None:
    for file in (JOBS / f"{case.job}.py", JOBS / "data.py"):
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if f"fault: {case.fault}" in line:
                return f"{file.name}:{number}"
    return None


def record(case: Case, folder: Path, turns: Path, seat: int, seats: int) -> None:
    program = [sys.executable, "-m", "nsysan"]
    how = ["--steps", str(case.steps)] if case.hook else ["--no-hook", "--whole"]
    job = ["--fault", case.fault, "--steps", str(WARMUP + case.steps + 2), "--turns", str(turns)]
    if case.pauses:
        job += map(str, ["--seat", seat, seats, "--pauses", *case.pauses, *case.flags])
    how += ["--profiler", case.profiler]
    how += ["--nsys-arg=--python-sampling=false"] * (not case.samples)
    commands = (
        ["profile", f"{case.job}.py", "--python", sys.executable, *how, "--", *job],
        ["export", "--scrub", f"{case.job}.sqlite", "-o", str(folder / f"{case.name}.sqlite")],
    )
    with tempfile.TemporaryDirectory() as temp, (folder / f"{case.name}.log").open("w") as log:
        shutil.copytree(JOBS, temp, dirs_exist_ok=True)
        codes = [
            subprocess.call([*program, *command], cwd=temp, stdout=log, stderr=log)
            for command in commands[: 1 if case.pauses or case.profiler == "torch" else 2]
        ]
        print(case.name, "exit codes", *codes, flush=True)
        for trace in Path(temp).glob("*.pt.trace.json"):
            shutil.copyfile(trace, folder / f"{case.name}.pt.trace.json")
        if not (clock := Path(temp, "clock.json")).exists():
            return
        truth = case._asdict() | json.loads(clock.read_text()) | {"planted_at": planted(case)}
        if case.pauses and case.hook:
            truth["idle"] = idle_share(Path(temp, f"{case.job}.sqlite"))
    truth["step_s"] = step_times(case, truth["step_ends_s"])
    (folder / f"{case.name}.truth.json").write_text(json.dumps(truth))


def record_all(cases: list[Case], folder: Path, jobs: int) -> None:
    with tempfile.TemporaryDirectory() as temp, ThreadPoolExecutor(jobs) as pool:
        seats = range(len(cases))
        for seat in seats:
            os.mkfifo(Path(temp, str(seat)))
        list(pool.map(lambda n: record(cases[n], folder, Path(temp), n, len(seats)), seats))


def main() -> None:
    parser = argparse.ArgumentParser(description="Record the hook's validation jobs.")
    parser.add_argument("what", choices=["faults", "profilers", "overhead", "samples"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="of the cases' names")
    parser.add_argument("--jobs", type=int, default=1, help="of faults at once; one uses the GPU")
    flags = parser.parse_args()
    folder = flags.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    groups = {
        "faults": [fault_cases()],
        "profilers": [profiler_cases()],
        "samples": [sample_ring()],
    }
    for cases in groups.get(flags.what) or overhead_rings():
        if cases := [case for case in cases if re.search(flags.only, case.name)]:
            record_all(cases, folder, flags.jobs if flags.what == "faults" else len(cases))


if __name__ == "__main__":
    main()
