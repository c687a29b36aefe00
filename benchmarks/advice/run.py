"""On a GPU: is each planted line named, and does each helper land in its predicted range?

The faulty job is recorded. The fixed one runs without a profiler and times itself.
Exits 1 if a line is not named.
"""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nsysan
from nsysan._results.advice import Advice

JOB = Path(__file__).resolve().with_name("job.py")
NAMED = {"metric": "confusion", "transform": "jitter", "mask": None}
HELPED = {"launches": "GraphedStep", "checkpoint": "BackgroundSaver", "download": "LateDownload"}


def record(fault: str, folder: Path) -> nsysan.Trace:
    flags = ["--steps", "32", "--force", "--python", sys.executable, "-o", folder / fault]
    command = ["profile", *flags, JOB, "--", fault, "--lock", folder / "lock"]
    subprocess.run([sys.executable, "-m", "nsysan", *command], check=True, timeout=240)
    return nsysan.open(folder / fault / "job.sqlite")


def advised(fault: str, trace: nsysan.Trace) -> Advice:
    given = (each for finding in trace.diagnose().findings for each in finding.advice)
    return next(each for each in given if HELPED[fault] in (each.code or ""))


def measure(fault: str, trace: nsysan.Trace, folder: Path) -> float:
    command = [sys.executable, JOB, fault, "--fixed", "--lock", folder / "lock"]
    if rarer := re.search(r"1/(\d+) as often", advised(fault, trace).text):
        command.append(f"--save-every={8 * int(rarer[1])}")
    (said := folder / fault / "fixed.json").write_bytes(
        subprocess.check_output(command, timeout=240)
    )
    return json.loads(said.read_text())["steps_per_s"]


def is_named(fault: str, trace: nsysan.Trace) -> bool:
    lines = JOB.read_text().splitlines()
    wanted = f"job.py:{1 + next(n for n, line in enumerate(lines) if line.endswith(f'# {fault}'))}"
    top = trace.diagnose().findings[0]
    # A file is shown from the folder in which the job ran, so only its name is known here.
    spent = [(each.name, Path(each.location).name) for each in top.functions[:1]]
    marked = [Path(each).name for each in top.locations]
    print(f"{fault}: wanted {wanted}. {top.summary}")
    return spent == [(NAMED[fault], wanted)] if NAMED[fault] else wanted in marked


def row(fault: str, trace: nsysan.Trace, measured: float) -> str:
    diagnosis, fix = trace.diagnose(), advised(fault, trace).fix
    guess = trace.predict(fix).steps_per_s
    rates = (diagnosis.trace.steps_per_s, guess.expected, guess.low, guess.high, measured)
    cells = "{:.1f} | {:.1f} | {:.1f} to {:.1f} | {:.1f}".format(*rates)
    inside = "yes" if guess.low <= measured <= guess.high else "**no**"
    error = guess.expected / measured - 1
    return f"| `{HELPED[fault]}` | `{fix}` | {cells} | {error:+.1%} | {inside} |"


def main() -> int:
    (folder := Path(sys.argv[1]).resolve()).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(NAMED) + len(HELPED)) as pool:
        traces = {fault: pool.submit(record, fault, folder) for fault in NAMED | HELPED}
    with ThreadPoolExecutor(len(HELPED)) as pool:
        speeds = {
            each: pool.submit(measure, each, traces[each].result(), folder) for each in HELPED
        }
    named = [is_named(fault, traces[fault].result()) for fault in NAMED]
    print(f"{sum(named)} of {len(named)} lines named.")
    for fault in HELPED:
        print(row(fault, traces[fault].result(), speeds[fault].result()))
    return int(not all(named))


if __name__ == "__main__":
    sys.exit(main())
