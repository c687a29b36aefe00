"""Show that the five workloads compute the same thing: every loss must be equal, bit for bit.

They run side by side, each with the flags given. Exits 1 if a loss differs or is not a number.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"
LADDER = ["baseline", "workers", "async", "streams", "prefetch"]


def losses(name: str, flags: list[str]) -> list[float]:
    command = [sys.executable, str(WORKLOADS / f"{name}.py"), "--losses", *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    line = re.search(r"^losses: (.+)$", done.stdout, re.MULTILINE)
    if done.returncode or not line:
        sys.exit(f"{name}.py failed with exit code {done.returncode}.")
    return [float(loss) for loss in line[1].split()]


def main() -> None:
    _, flags = argparse.ArgumentParser(description=__doc__).parse_known_args()
    with ThreadPoolExecutor(len(LADDER)) as pool:  # nothing is timed, so they can share the GPU
        runs = dict(zip(LADDER, pool.map(lambda name: losses(name, flags), LADDER), strict=True))
    differing = []
    print(f"{'workload':10}{'steps':>6}{'first loss':>14}{'last loss':>14}  largest difference")
    for name, run in runs.items():
        differences = [abs(a - b) for a, b in zip(run, runs["baseline"], strict=True)]
        if any(differences):  # NaN counts as a difference
            differing.append(name)
        print(
            f"{name:10}{len(run):6}{run[0]:14.8f}{run[-1]:14.8f}  {max(differences):g}", flush=True
        )
    if differing:
        sys.exit(f"Not the losses of baseline: {', '.join(differing)}.")
    print("All five reach the same losses.")


if __name__ == "__main__":
    main()
