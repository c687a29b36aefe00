from rich.text import Text

from nsysan._base.units import duration, figure, instant, plural
from nsysan._render.terminal import parts
from nsysan._results.measures import Step, Steps

_MOST_ROWS = 50
_SOURCES = {
    "hook": "the marks of `nsysan profile`",
    "ranges": "NVTX or profiler ranges",
    "kernels": "the repetition of kernels",
}


def show(result: Steps) -> None:
    console = parts.opening(result)
    if result.source is None:
        return
    console.print(f"Found from {_SOURCES[result.source]}.\n")
    steps = result.steps
    if len(steps) > _MOST_ROWS:
        longest = sorted(steps, key=lambda step: -step.total_ns)[: _MOST_ROWS // 2]
        steps = sorted({*steps[: _MOST_ROWS // 2], *longest}, key=lambda step: step.start_ns)
    talks = any(step.communication_ns for step in steps)
    header = ["step", "start", "length", "compute", *["comm."] * talks, "copy", "idle", "computing"]
    rows = [_row(step, talks) for step in steps]
    parts.table(console, header, rows, right=range(1, len(header) - 1), shrink=(0,))
    if len(steps) < len(result.steps):
        console.print(f"  These are the first and the longest. --csv lists all {result.count:,}.")
    if len(result.processes) > 1:
        console.print("\nThat is the slowest process. Each has its own steps:")
        paces = [
            [f"pid {each.pid}", plural(each.count, "step"), f"{figure(each.steps_per_s)} steps/s"]
            for each in result.processes
        ]
        parts.table(console, None, paces, right=(1, 2))


def _row(step: Step, talks: bool) -> list[str | Text]:
    times = [step.compute_ns, *[step.communication_ns] * talks, step.copy_ns, step.idle_ns]
    return [
        step.name,
        instant(step.start_ns),
        *map(duration, [step.total_ns, *times]),
        parts.bar(step.compute_ns / max(step.total_ns, 1), parts.COLORS["compute"]),
    ]
