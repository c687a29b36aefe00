"""Run nsysan, and write the seconds spent in each stage as JSON: stages.py OUT.json ARGS...

A thread looks at the main thread's stack every few milliseconds. The main thread waits for the
threads that it needs, so the stages add up to the elapsed time.
"""

import json
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from types import FrameType

# The innermost frame whose file name holds one of these decides. Earlier rows win.
STAGES = {
    "importing libraries": ("importlib._bootstrap",),
    "reading SQLite": ("_formats/nsys/",),
    "reading JSON": ("_formats/pytorch/",),
    "sorting, and linking work to launches": ("_formats/assemble.py",),
    "the cache": ("_session/cache/",),
    "budget and steps": ("_analysis/measure/steps/", "_analysis/measure/scope.py"),
    "causes": ("_analysis/causes/",),
    "kernels and opportunities": ("_analysis/measure/kernel", "_analysis/opportunities/"),
    "findings": ("_analysis/ledger/", "_analysis/findings/", "_analysis/diagnose/"),
    "replay for the plan": ("_analysis/replay/",),
    "the report's tables and page": ("nsysan/_render/", "_analysis/measure/ranges.py"),
}
OTHER = "other"


def stage_of(frame: FrameType | None) -> str:
    while frame is not None:
        for stage, parts in STAGES.items():
            if any(part in frame.f_code.co_filename for part in parts):
                return stage
        frame = frame.f_back
    return OTHER


def watch(thread: int, seconds: Counter[str], done: threading.Event) -> None:
    before = time.perf_counter()
    while not done.wait(0.005):
        stage, now = stage_of(sys._current_frames()[thread]), time.perf_counter()
        seconds[stage] += now - before
        before = now


def main() -> None:
    target, seconds, done = Path(sys.argv.pop(1)), Counter(), threading.Event()
    watcher = threading.Thread(target=watch, args=(threading.get_ident(), seconds, done))
    watcher.start()
    try:
        from nsysan._cli.app import main as nsysan

        nsysan()
    finally:
        done.set()
        watcher.join()
        target.write_text(json.dumps(seconds))


if __name__ == "__main__":
    main()
