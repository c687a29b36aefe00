"""Time `nsysan profile` on a terminal, stage by stage, against the same job alone. Needs a GPU.

python benchmarks/hook/verdict.py [OPTIONS OF PROFILE]
"""

import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nsysan import NsysanError
from nsysan._model.options import Options
from nsysan._session.session import Session

HERE = Path(__file__).parent
VERDICT_GOAL_S, EXTRA_GOAL_S = 8, 12
WARMUP = 10
_CONTROL = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


class Run(NamedTuple):
    began: float
    seconds: float
    #: Each line on the terminal, and when it first showed.
    lines: dict[str, float]


def on_terminal(command: list[str], folder: Path) -> Run:
    ours, theirs = pty.openpty()
    lines: dict[str, float] = {}
    began, env = time.time(), os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, cwd=folder, env=env, **streams), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 1 << 16):
            for line in _CONTROL.sub("", chunk.decode(errors="replace")).splitlines():
                if text := re.split("[━╸╺]", line)[0].strip():
                    lines.setdefault(text, time.time() - began)
    os.close(ours)
    return Run(began, time.time() - began, lines)


def measure(script: str, folder: Path, *, stop: bool) -> bool:
    """`stop`: the job would run on and on. Alone, it runs for as many steps as were captured."""
    command = [sys.executable, "-m", "nsysan", "profile", script, "--python", sys.executable]
    endless = ["--stop-after-capture", "--", "--steps", "10000"] * stop
    run = on_terminal([*command, *sys.argv[1:], *endless], folder)
    print(f"\n{script}{' --stop-after-capture' * stop}: {run.seconds:.1f} s")
    for text, seconds in run.lines.items():
        print(f"{seconds:6.2f}  {text}", flush=True)
    try:
        session = Session(folder / script.replace(".py", ".sqlite"), Options())
        window, count = session.scope.window, session.diagnosis.devices[0].step_count
    except NsysanError as error:
        print(f"MISS: {error}")
        return False
    first, last = (
        (session.events.capture.epoch_ns + ns) / 1e9 - run.began
        for ns in (window.start_ns, window.end_ns)
    )
    wait = min(at for text, at in run.lines.items() if text.startswith("Window: ")) - last
    print(f"{count} steps, from {first:.2f} s to {last:.2f} s")
    print(f"The verdict came {wait:.1f} s after the last (goal: {VERDICT_GOAL_S} s)", flush=True)
    alone = on_terminal([sys.executable, script, *["--steps", str(WARMUP + count)] * stop], folder)
    extra = run.seconds - alone.seconds
    print(f"Alone it takes {alone.seconds:.1f} s: {extra:.1f} s less (goal: {EXTRA_GOAL_S} s)")
    return wait <= VERDICT_GOAL_S and extra <= EXTRA_GOAL_S


def main() -> None:
    with tempfile.TemporaryDirectory() as temp:
        for source in (HERE / "jobs", HERE.parents[1] / "workloads"):
            shutil.copytree(source, temp, dirs_exist_ok=True)
        # The first import from a cold disk would be charged to whichever run came first.
        subprocess.run([sys.executable, "-c", "import torchvision"], check=True)
        met = [
            measure("async.py", Path(temp), stop=False),
            measure("plain.py", Path(temp), stop=True),
        ]
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
