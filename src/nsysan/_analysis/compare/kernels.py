"""Why a kernel, or a kind of kernel, takes another time than before."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from nsysan._base.units import figure
from nsysan._model.kernels import KIND_WORDS
from nsysan._results.measures import Compute, Kernel

_Row = TypeVar("_Row", Kernel, Compute)
_SAME = 0.02


class Tally(NamedTuple):
    """For one step."""

    ns: int = 0
    launches: float = 0
    precision: str | None = None  # of most of the time


def kernel_tallies(runs: Sequence[tuple[list[Kernel], float]]) -> dict[str, Tally]:
    """Each run comes with its number of steps."""
    return _tallies(runs, lambda kernel: kernel.short_name)


def kind_tallies(runs: Sequence[tuple[list[Compute], float]]) -> dict[str, Tally]:
    """Kernels that the names say nothing of are left to the list of kernels."""
    tallies = _tallies(runs, lambda row: KIND_WORDS[row.kind])
    return {name: tally for name, tally in tallies.items() if name != KIND_WORDS["other"]}


def _tallies(
    runs: Sequence[tuple[list[_Row], float]], key: Callable[[_Row], str]
) -> dict[str, Tally]:
    launches: defaultdict[str, float] = defaultdict(float)
    times: defaultdict[str, defaultdict[str | None, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    for rows, steps in runs:
        for row in rows:
            launches[key(row)] += row.count / steps / len(runs)
            times[key(row)][row.precision] += row.total_ns / steps / len(runs)
    return {
        name: Tally(round(sum(own.values())), launches[name], max(own, key=own.__getitem__))
        for name, own in times.items()
    }


def explain(before: Tally, after: Tally) -> str | None:
    if not (before.ns and after.ns):
        return "new" if after.ns else "gone"
    if before.precision and after.precision and before.precision != after.precision:
        return f"{before.precision} → {after.precision}"
    parts = []
    if abs(after.launches / before.launches - 1) > _SAME:
        parts.append(f"{_count(before.launches)} → {_count(after.launches)} launches")
    each = (after.ns / after.launches) / (before.ns / before.launches)
    if abs(each - 1) > _SAME:
        parts.append(f"each {max(each, 1 / each):.2f}× {'slower' if each > 1 else 'faster'}")
    return ", ".join(parts) or None


def _count(launches: float) -> str:
    return f"{launches:,.0f}" if abs(launches - round(launches)) < 0.01 else figure(launches)
