"""On a GPU: is each planted line named, and does each helper land in its predicted range?

The faulty job is recorded. The fixed one runs without a profiler and times itself.
Exits 1 if a line is not named.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nsysan

JOB = Path(__file__).resolve().with_name("job.py")
NAMED = {"metric": "confusion", "transform": "jitter", "mask": None}
HELPED = {"launches": "GraphedStep", "checkpoint": "BackgroundSaver", "download": "LateDownload"}


def record(fault: str, folder: Path) -> nsysan.Trace:
    flags = ["--steps", "32", "--force", "--python", sys.executable, "-o", folder / fault]
    command = ["profile", *flags, JOB, "--", fault, "--lock", folder / "lock"]
    subprocess.run([sys.executable, "-m", "nsysan", *command], check=True, timeout=240)
    return nsysan.open(folder / fault / "job.sqlite")


def measure(fault: str, folder: Path) -> float:
    command = [sys.executable, JOB, fault, "--fixed", "--lock", folder / "lock"]
    return json.loads(subprocess.check_output(command, timeout=240))["steps_per_s"]


def is_named(fault: str, trace: nsysan.Trace) -> bool:
    lines = JOB.read_text().splitlines()
    wanted = f"job.py:{1 + next(n for n, line in enumerate(lines) if line.endswith(f'# {fault}'))}"
    top = trace.diagnose().findings[0]
    spent = [(each.name, each.location) for each in top.functions[:1]]
    print(f"{fault}: wanted {wanted}. {top.summary}")
    return spent == [(NAMED[fault], wanted)] if NAMED[fault] else wanted in top.locations


def row(fault: str, trace: nsysan.Trace, measured: float) -> str:
    diagnosis = trace.diagnose()
    fix = next(
        each.fix
        for f in diagnosis.findings
        for each in f.advice
        if HELPED[fault] in (each.code or "")
    )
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
        speeds = {fault: pool.submit(measure, fault, folder) for fault in HELPED}
    named = [is_named(fault, traces[fault].result()) for fault in NAMED]
    print(f"{sum(named)} of {len(named)} lines named.")
    for fault in HELPED:
        print(row(fault, traces[fault].result(), speeds[fault].result()))
    return int(not all(named))


if __name__ == "__main__":
    sys.exit(main())
