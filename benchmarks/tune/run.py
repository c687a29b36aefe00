"""Tune baseline.py, and time the patched script against prefetch.py. Needs a GPU and git.

    python benchmarks/tune/run.py OUT.json

The workloads time themselves, so these speeds do not rest on tune's own clock.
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
TURNS = 2


def output(folder: Path, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def tune(folder: Path, script: str) -> dict:
    command = [sys.executable, "-m", "nsysan", "tune", script, "--python", sys.executable]
    return json.loads(output(folder, *command, "--yes", "--json", "--", *LONG))


def speed(folder: Path, script: str) -> float:
    return float(output(folder, sys.executable, script, *TIMED).split("steps/s:")[1].split()[0])


def main(target: Path) -> None:
    results: dict = {}

    def save(**more: object) -> None:
        results.update(more)
        target.write_text(json.dumps(results, indent=1) + "\n")

    with tempfile.TemporaryDirectory() as name:
        patched, plain = (shutil.copytree(WORKLOADS, Path(name, each)) for each in "ab")
        save(baseline=tune(patched, "baseline.py"))
        output(patched, "git", "apply", results["baseline"]["patch"])
        turns = [(speed(patched, "baseline.py"), speed(plain, "prefetch.py")) for _ in range(TURNS)]
        ours, by_hand = zip(*turns, strict=True)
        save(patched_steps_per_s=ours, prefetch_steps_per_s=by_hand)
        print(results["baseline"]["summary"])
        print(f"Patched: {fmean(ours):.2f} steps/s. prefetch.py: {fmean(by_hand):.2f}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
