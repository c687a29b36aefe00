"""Provoke the traps on a GPU, and just miss them. Keeps a trace and a log of each.

python benchmarks/traps/record.py FOLDER [--only REGEX] [--jobs N]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import one_process  # noqa: F401
import two_ranks  # noqa: F401
from parts import PROGRAMS

HERE = Path(__file__).resolve().parent
_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "OMP_NUM_THREADS": "1"}


def record(name: str, kind: str, folder: Path) -> None:
    _, flags, ranks = PROGRAMS[name]
    steps = ["--warmup=5", "--steps=10", "--stop-after-capture"] * ("--whole" not in flags)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"] * (ranks > 1)
    job = [sys.executable, *launcher, "provoke.py", name, kind]
    with tempfile.TemporaryDirectory() as temp, (folder / f"{name}.{kind}.log").open("w") as log:
        shutil.copytree(HERE, temp, dirs_exist_ok=True)
        options = {"cwd": temp, "stdout": log, "stderr": log, "env": os.environ | _ENVIRONMENT}
        command = [sys.executable, "-m", "nsysan", "profile", *steps, *flags, "--", *job]
        code = subprocess.call(command, **options)
        traces = sorted([*Path(temp).rglob("*.sqlite"), *Path(temp).rglob("*.pt.trace.json")])
        for trace in traces[:1]:
            shutil.move(trace, folder / f"{name}.{kind}.{trace.name.partition('.')[2]}")
    print(name, kind, "recorded" if traces else f"failed with {code}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="of NAME.hit and NAME.miss")
    parser.add_argument("--jobs", type=int, default=1)
    flags = parser.parse_args()
    (folder := flags.folder.resolve()).mkdir(parents=True, exist_ok=True)
    cases = [(name, kind) for name in PROGRAMS for kind in ("hit", "miss")]
    with ThreadPoolExecutor(flags.jobs) as pool:
        chosen = (each for each in cases if re.search(flags.only, ".".join(each)))
        list(pool.map(lambda each: record(*each, folder), chosen))


if __name__ == "__main__":
    main()
