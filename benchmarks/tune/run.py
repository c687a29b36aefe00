"""Tune a workload, apply the patch, and time the result against prefetch.py. Needs a GPU and git.

    python benchmarks/tune/run.py baseline.py OUT.json    # should end within 5% of prefetch.py
    python benchmarks/tune/run.py prefetch.py OUT.json    # should keep nothing

The workloads time themselves, so the comparison does not rest on tune's own clock.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

WORKLOADS = Path(__file__).resolve().parents[2] / "workloads"
LONG, TIMED = ["--steps", "300"], ["--warmup", "20", "--steps", "40"]
SLOW = ["--warmup", "4", "--steps", "6"]
TURNS = 2


def output(folder: Path, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(script: str, target: Path, flags: list[str]) -> None:
    """`flags` go to each workload."""
    results: dict = {"patched": [], "prefetch": []}

    def save() -> None:
        target.write_text(json.dumps(results, indent=1) + "\n")

    def speed(folder: Path, name: str, steps: list[str] = TIMED) -> float:
        said = output(folder, sys.executable, name, *steps, *flags)
        return float(said.split("steps/s:")[1].split()[0])

    with tempfile.TemporaryDirectory() as name:
        patched, plain = (shutil.copytree(WORKLOADS, Path(name, each)) for each in "ab")
        tune = [sys.executable, "-m", "nsysan", "tune", script, "--python", sys.executable]
        tuned = json.loads(output(patched, *tune, "--yes", "--json", "--", *LONG, *flags))
        results["tune"] = tuned
        save()
        print(tuned["summary"])
        if not tuned["patch"]:
            return
        output(patched, "git", "apply", tuned["patch"])
        for _ in range(TURNS):
            results["patched"].append(speed(patched, script))
            results["prefetch"].append(speed(plain, "prefetch.py"))
            save()
        results["unpatched"] = speed(plain, script, SLOW)
        save()
    ours, by_hand = fmean(results["patched"]), fmean(results["prefetch"])
    print(f"Patched: {ours:.2f} steps/s. prefetch.py: {by_hand:.2f}.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:])
