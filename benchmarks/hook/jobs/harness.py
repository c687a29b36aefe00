"""A job's flags, planted host work and own clock. Nothing here talks to a profiler."""

import argparse
import json
import time
from pathlib import Path

import torch
from turns import Lock, Ring

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
SAVE_EVERY = 10
ALONE_FROM, UNRECORDED = 3, 2  # steps at a job's start and end

_parser = argparse.ArgumentParser()
_parser.add_argument("--fault", choices=["none", "item", "loader", "checkpoint"], default="none")
_parser.add_argument("--steps", type=int, default=32)
_parser.add_argument("--no-tf32", action="store_true", help="slower kernels, the same launches")
_parser.add_argument("--layers", type=int, default=8, help="of tiny.py")
_parser.add_argument("--clock", type=Path, default=Path("clock.json"))
_parser.add_argument("--turns", type=Path, help="a folder shared by jobs that start together")
_parser.add_argument("--seat", type=int, nargs=2, metavar=("N", "OF"), help="in a ring of jobs")
_parser.add_argument("--pauses", type=int, nargs="+", default=[], help="steps that end a turn")
FLAGS = _parser.parse_args()
torch.backends.cudnn.allow_tf32 = not FLAGS.no_tf32


def log(value: float) -> None:
    """Stands for formatting and sending metrics."""
    until = time.perf_counter() + 0.02
    while time.perf_counter() < until:
        f"{value:.4f}"


class Clock:
    """When each step ended on the GPU. Events, since a synchronize would change the job."""

    def __init__(self) -> None:
        torch.zeros(1, device=DEVICE)
        self._ends = []
        self._ring = Ring(FLAGS.turns, *FLAGS.seat) if FLAGS.seat else None
        self._lock = Lock(FLAGS.turns) if FLAGS.turns and not FLAGS.seat else None

    def tick(self) -> None:
        if CUDA:
            self._ends.append(torch.cuda.Event(enable_timing=True))
            self._ends[-1].record()
        else:
            self._ends.append(time.perf_counter())
        if len(self._ends) in FLAGS.pauses:
            self._pause()
        if self._lock and len(self._ends) == ALONE_FROM:
            self._lock.take()
        if self._lock and len(self._ends) == FLAGS.steps - UNRECORDED:
            self._lock.release()

    def _pause(self) -> None:
        """The first lap and the last are empty: no job starts up or ends while another is timed."""
        if CUDA:
            self._ends[-1].synchronize()
        if len(self._ends) == FLAGS.pauses[0]:
            self._ring.wait()
        self._ring.hand_on()
        self._ring.wait()
        if len(self._ends) == FLAGS.pauses[-1]:
            self._ring.hand_on()

    def write(self, **more: object) -> None:
        first = self._ends[0]
        if CUDA:
            self._ends[-1].synchronize()
        ends = [first.elapsed_time(end) / 1e3 if CUDA else end - first for end in self._ends]
        device = torch.cuda.get_device_name() if CUDA else "cpu"
        FLAGS.clock.write_text(json.dumps({"device": device, "step_ends_s": ends, **more}))
