"""A job's flags, planted host work and own clock. Nothing here talks to a profiler."""

import argparse
import fcntl
import json
import os
import time
from pathlib import Path

import torch

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
SAVE_EVERY = 10
# In a crowd, a job has the machine to itself between these steps, which lie inside the capture.
TURN_FROM, TURN_BEFORE_END = 11, 3

_parser = argparse.ArgumentParser()
_parser.add_argument("--fault", choices=["none", "item", "loader", "checkpoint"], default="none")
_parser.add_argument("--steps", type=int, default=32)
_parser.add_argument("--clock", type=Path, default=Path("clock.json"))
_parser.add_argument("--turns", help="a file to lock while on the GPU, so that jobs start together")
_parser.add_argument("--crowd", type=int, help="how many jobs keep still while one is timed")
FLAGS = _parser.parse_args()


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
        self._turn = os.open(FLAGS.turns or os.devnull, os.O_WRONLY | os.O_CREAT)
        if FLAGS.turns and not FLAGS.crowd:
            fcntl.lockf(self._turn, fcntl.LOCK_EX)

    def tick(self) -> None:
        if CUDA:
            self._ends.append(torch.cuda.Event(enable_timing=True))
            self._ends[-1].record()
        else:
            self._ends.append(time.perf_counter())
        if FLAGS.crowd and len(self._ends) == TURN_FROM:
            self._meet("ready")
            fcntl.lockf(self._turn, fcntl.LOCK_EX)
        elif FLAGS.crowd and len(self._ends) == FLAGS.steps - TURN_BEFORE_END:
            self._meet("timed")

    def _meet(self, point: str) -> None:
        if CUDA:
            self._ends[-1].synchronize()
        fcntl.lockf(self._turn, fcntl.LOCK_UN)
        arrivals, deadline = Path(f"{FLAGS.turns}.{point}"), time.monotonic() + 600
        with arrivals.open("a") as file:
            file.write(".")
        while arrivals.stat().st_size < FLAGS.crowd:
            if time.monotonic() > deadline:
                raise TimeoutError("another job never came")
            time.sleep(0.2)

    def write(self, **more: object) -> None:
        first = self._ends[0]
        if CUDA:
            self._ends[-1].synchronize()
        ends = [first.elapsed_time(end) / 1e3 if CUDA else end - first for end in self._ends]
        device = torch.cuda.get_device_name() if CUDA else "cpu"
        FLAGS.clock.write_text(json.dumps({"device": device, "step_ends_s": ends, **more}))
        os.close(self._turn)
