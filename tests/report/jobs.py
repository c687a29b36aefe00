"""Timelines that the report's tests share."""

from pathlib import Path

from nsysan._model.options import Options
from nsysan._session.session import Session

US, MS = 10**3, 10**6


def unmapping(trace, stalls=(3, 2, 9, 4, 5), kernel="gemm", phase="copy batch", step="step"):
    """A step for each stall, in milliseconds. Returns each step's start, and the end.

    GPU   ░░░░      ████ ████
    CPU   copy munmap
    """
    trace.capture_range().os_traced()
    edges = [0]
    for index, stall in enumerate(stalls):
        begun = edges[-1]
        freed = begun + (2 + stall) * MS
        edges.append(freed + 6 * MS)
        trace.range(f"{step} {index}", begun, edges[-1])
        trace.range(phase, begun + US, freed, color=0xFF00FF00)
        trace.h2d(begun + 10 * US, begun + 2 * MS, launch=(begun + 2 * US, begun + 2 * MS))
        trace.os("munmap", begun + 2 * MS, freed)
        trace.range("forward", freed, freed + 30 * US)
        trace.kernel(freed + 10 * US, freed + 4 * MS, kernel, launch=(freed + US, freed + 5 * US))
        trace.kernel(freed + 4 * MS, edges[-1], "relu", launch=(freed + 11 * US, freed + 15 * US))
    return edges


def flickering(trace, steps=50, kernels=100):
    """40% idle: each kernel takes 6 µs of 10."""
    trace.capture_range()
    for step in range(steps):
        trace.range(f"step {step}", step * kernels * 10 * US, (step + 1) * kernels * 10 * US)
    for time in range(0, steps * kernels * 10 * US, 10 * US):
        trace.kernel(time + 4 * US, time + 10 * US, launch=(time + US, time + 3 * US))
    return trace


def session(path: Path, **options):
    return Session(path, Options(**options, cache=False))
