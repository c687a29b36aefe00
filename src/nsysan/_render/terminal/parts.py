"""What the views are built from. All text passes through `printable`."""

import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nsysan._base.units import percent
from nsysan._render import phrases
from nsysan._render.console import printable, stdout
from nsysan._results.base import DeviceBudget, Result

COLORS = {"compute": "green", "communication": "magenta", "copy": "blue", "idle": "red"}
_BAR = 16


def opening(result: Result) -> Console:
    console = stdout()
    hanging(console, "", phrases.title(result))
    hanging(console, "", phrases.window(result.window), "dim")
    console.print()
    hanging(console, "", result._headline(), "bold")
    return console


def hanging(console: Console, lead: str, text: str, style: str = "") -> None:
    """Wrapped, with later lines indented as far as the lead."""
    lines = textwrap.wrap(
        printable(text),
        console.width,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_on_hyphens=False,
    )
    console.print("\n".join(lines), style=style, soft_wrap=True)


def code(console: Console, indent: int, text: str | None) -> None:
    for line in (text or "").splitlines():
        console.print(" " * indent + printable(line), style="cyan", soft_wrap=True)


def bar(share: float, color: str) -> Text:
    full = round(share * _BAR)
    return Text.assemble(("█" * full, color), ("░" * (_BAR - full), "dim"))


def device_heading(console: Console, device: DeviceBudget, several: bool) -> None:
    console.print()
    if several:
        hanging(console, "", f"GPU {device.device} · {device.name or 'unnamed'}", "bold")


def budget(console: Console, device: DeviceBudget, notes: Mapping[str, str]) -> None:
    """Per step, where steps tile the window."""
    rows: list[list[str | Text]] = [
        [
            name,
            bar(ns / max(device.total_ns, 1), COLORS[name]),
            phrases.per_step(device, ns),
            percent(ns / max(device.total_ns, 1)),
            notes.get(name, ""),
        ]
        for name, ns in phrases.budget_parts(device).items()
    ]
    table(console, None, rows, right=(2, 3), shrink=(4,))


def table(
    console: Console,
    header: Sequence[str] | None,
    rows: Iterable[Sequence[str | Text]],
    right: Collection[int] = (),
    shrink: Collection[int] = (),
) -> None:
    """One line a row. Only the `shrink` columns are ever cut, so figures stay whole."""
    cells = [[c if isinstance(c, Text) else Text(printable(c)) for c in row] for row in rows]
    if header:
        cells.insert(0, [Text(name, "dim") for name in header])
    grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True, collapse_padding=False)
    for column in range(len(cells[0]) if cells else 0):
        grid.add_column(
            justify="right" if column in right else "left", no_wrap=column not in shrink
        )
    for row in cells:
        for cell in row:
            cell.no_wrap, cell.overflow = True, "ellipsis"
        grid.add_row(*row)
    for segments in console.render_lines(grid, pad=False):
        line = Text.assemble(*((each.text, each.style or "") for each in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)
