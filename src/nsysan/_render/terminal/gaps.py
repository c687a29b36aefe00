from rich.console import Console

from nsysan._base.units import duration, instant, percent, plural
from nsysan._render import phrases
from nsysan._render.terminal import parts
from nsysan._results.measures import DeviceGaps, Gap, Gaps

_NEGLIGIBLE = 0.001  # of the longest gap


def show(result: Gaps) -> None:
    console = parts.opening(result)
    for device in result.devices:
        parts.device_heading(console, device, len(result.devices) > 1)
        parts.budget(console, device, {})
        if device.causes:
            _causes(console, device)
        if device.gaps:
            _longest(console, device)


def _causes(console: Console, device: DeviceGaps) -> None:
    console.print()
    rows = [
        [cause, phrases.per_step(device, ns), percent(ns / device.idle_ns)]
        for cause, ns in device.causes.items()
    ]
    header = ["cause", "a step" if device.step_count else "time", "of idle"]
    parts.table(console, header, rows, right=(1, 2))


def _longest(console: Console, device: DeviceGaps) -> None:
    gaps = [g for g in device.gaps if g.duration_ns >= _NEGLIGIBLE * device.gaps[0].duration_ns]
    console.print(f"\nThe longest {len(gaps)} of {plural(device.gap_count, 'gap')}:")
    header = ["at", "length", "cause", "call", "range", "trigger"]
    parts.table(console, header, map(_row, gaps), right=(0, 1), shrink=(3, 4, 5))
    if any(gap.inferred for gap in gaps):
        console.print(
            "  * inferred from the copy that ends the gap, or from a wait for workers", style="dim"
        )


def _row(gap: Gap) -> list[str]:
    place = gap.location.rsplit("/", 1)[-1] if gap.location else None
    return [
        instant(gap.start_ns),
        duration(gap.duration_ns),
        gap.cause + ("*" if gap.inferred else ""),
        gap.call or phrases.UNKNOWN,
        " ".join(filter(None, [gap.range, place])) or phrases.UNKNOWN,
        gap.trigger or phrases.UNKNOWN,
    ]
