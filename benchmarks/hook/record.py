"""Record the jobs under `nsysan profile`, and keep scrubbed traces with each job's own clock.

python benchmarks/hook/record.py faults|overhead FOLDER
python benchmarks/hook/check.py FOLDER
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

JOBS = Path(__file__).parent / "jobs"
FAULTS = ("none", "item", "loader", "checkpoint")
WARMUP = 10
SETTLING = 8  # steps after a wait, until queues and clocks are steady again


class Case(NamedTuple):
    name: str
    job: str
    hook: bool
    fault: str = "none"
    steps: int = 20


def fault_cases() -> list[Case]:
    return [
        Case(f"{job.removeprefix('with_')}-{fault}{'' if hook else '-unmarked'}", job, hook, fault)
        for hook in (True, False)
        for fault in FAULTS
        for job in ("plain", "with_lightning", "with_trainer")
        if hook or job != "plain"
    ]


def overhead_crowds() -> list[list[Case]]:
    """Each crowd starts together. Its jobs are then timed one by one, in the order of chance."""
    return [
        [
            Case(f"overhead-{job}-{'hook' if hook else 'nsys'}-{run}", job, hook, steps=steps)
            for run in range(runs)
            for hook in (True, False)
        ]
        for job, steps, runs in (("tiny", 500, 12), ("plain", 30, 3), ("with_lightning", 30, 3))
    ]


def planted(case: Case) -> str | None:
    for file in (JOBS / f"{case.job}.py", JOBS / "data.py"):
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if f"fault: {case.fault}" in line:
                return f"{file.name}:{number}"
    return None


def record(case: Case, folder: Path, turns: Path, crowd: int) -> None:
    nsysan = [sys.executable, "-m", "nsysan"]
    how = ["--steps", str(case.steps)] if case.hook else ["--no-hook", "--whole"]
    job = ["--fault", case.fault, "--steps", str(WARMUP + case.steps + 2), "--turns", str(turns)]
    first, last = WARMUP - 1, WARMUP - 1 + case.steps
    if crowd:
        how.append("--nsys-arg=--resolve-symbols=false")  # nobody reads these traces
        job += ["--crowd", str(crowd)]
        first, last = first + SETTLING, last - 1
    commands = (
        ["profile", f"{case.job}.py", "--python", sys.executable, *how, "--", *job],
        ["export", "--scrub", f"{case.job}.sqlite", "-o", str(folder / f"{case.name}.sqlite")],
    )
    with tempfile.TemporaryDirectory() as temp, (folder / f"{case.name}.log").open("w") as log:
        shutil.copytree(JOBS, temp, dirs_exist_ok=True)
        codes = [
            subprocess.call([*nsysan, *command], cwd=temp, stdout=log, stderr=log)
            for command in commands[: 1 if crowd else 2]
        ]
        print(case.name, "exit codes", *codes, flush=True)
        if not (clock := Path(temp, "clock.json")).exists():
            return
        truth = case._asdict() | json.loads(clock.read_text()) | {"planted_at": planted(case)}
    ends = truth["step_ends_s"]
    truth["steps_per_s"] = (last - first) / (ends[last] - ends[first])
    (folder / f"{case.name}.truth.json").write_text(json.dumps(truth))


def record_all(cases: list[Case], folder: Path, jobs: int, crowd: int = 0) -> None:
    with tempfile.TemporaryDirectory() as temp, ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda case: record(case, folder, Path(temp, "turns"), crowd), cases))


def main() -> None:
    parser = argparse.ArgumentParser(description="Record the hook's validation jobs.")
    parser.add_argument("what", choices=["faults", "overhead"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="of the cases' names")
    parser.add_argument("--jobs", type=int, default=1, help="of faults at once; one uses the GPU")
    flags = parser.parse_args()
    folder = flags.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    for cases in [fault_cases()] if flags.what == "faults" else overhead_crowds():
        cases = [case for case in cases if re.search(flags.only, case.name)]
        crowd = len(cases) if flags.what == "overhead" else 0
        record_all(cases, folder, crowd or flags.jobs, crowd)


if __name__ == "__main__":
    main()
