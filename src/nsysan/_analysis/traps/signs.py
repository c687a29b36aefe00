"""The questions that a trap may ask of one device's trace. Each is answered with a time.

Patterns are tried once on each distinct name, and columns are read only if one matches.
"""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.drains import Drain
from nsysan._analysis.measure.launches import in_chunks, launch_times
from nsysan._base.arrays import Array, gather
from nsysan._base.intervals import Intervals, join, union
from nsysan._model import names
from nsysan._model.events import NONE, Direction, Memory, OpKind, Ops, Site, Spans
from nsysan._model.thresholds import BULK_BYTES, CLOCK_SLACK_NS

MS = 1_000_000
NEVER = union(np.zeros(0), np.zeros(0))
_NAME_PART = 500  # what tells comes early
_COUNTER = re.compile(r"\d{3,}")
_STALL_NS = 300_000
_SEVERAL = 3


def holding(outer: Intervals, inner: Intervals, least: int = 1) -> Intervals:
    """Those of `outer` that meet so many of `inner`."""
    return outer[_meetings(outer, inner) >= least]


def lacking(outer: Intervals, inner: Intervals) -> Intervals:
    return outer[_meetings(outer, inner) == 0]


def longer(time: Intervals, ns: float) -> Intervals:
    return time[time.end - time.start >= ns]


def _meetings(outer: Intervals, inner: Intervals) -> Array:
    first = np.searchsorted(inner.end, outer.start, "right")
    return np.asarray(np.searchsorted(inner.start, outer.end, "left") - first)


class _NameIndex:
    """The distinct names of one column. `step 1000` and `step 1001` are tried as one."""

    def __init__(self, strings: list[str], columns: Iterable[Array]) -> None:
        used = np.zeros(len(strings), bool)
        for column in columns:
            used[column] = True
        self._size, self._alike = len(strings), dict[str, list[int]]()
        for name in np.flatnonzero(used).tolist():
            self._alike.setdefault(_COUNTER.sub("100", strings[name][:_NAME_PART]), []).append(name)

    def rows(self, pattern: str, column: Array) -> Array:
        found = list(filter(re.compile(pattern).search, self._alike)) if self._alike else []
        if not found:
            return np.zeros(0, np.int64)
        wanted = np.zeros(self._size, bool)
        wanted[[name for text in found for name in self._alike[text]]] = True
        return np.flatnonzero(gather(wanted, column))


class Signs:
    def __init__(self, attribution: Attribution, device: int) -> None:
        scope, self.events = attribution.scope, attribution.events
        self.device, self.steps = self.events.devices[device], scope.steps_on(device)
        self.activity, self.span = scope.activity[device], scope.span(device)
        self.ops = self.events.ops[self.activity.rows]
        launchers = scope.launchers_on(device)
        self._processes = {each.process for each in launchers}
        self._launching = np.zeros(len(self.events.threads), bool)
        self._launching[[thread for each in launchers for thread in each.threads]] = True
        if self.steps and self.steps.thread is not None:
            self._launching[self.steps.thread] = True
        drains = attribution.drains
        own = self._launching[self.events.calls.thread[drains.call]]
        self._drains = drains[own & (drains.kind != Drain.FREE)]
        self._indexes: dict[int, _NameIndex] = {}

    # The host: the threads that launch this device's work

    def ranges(self, pattern: str, on_any_thread: bool = False) -> Intervals:
        found = self.named_ranges(pattern, on_any_thread)
        return union(found.start, found.end)

    def named_ranges(self, pattern: str, on_any_thread: bool = False) -> Spans:
        found = self._named(self.events.ranges, pattern)
        return found if on_any_thread else found[self._launching[found.thread]]

    def calls(self, pattern: str) -> Intervals:
        """CUDA calls, named without `cu`, `cuda` or `hip`."""
        found = self._named(self.events.calls, f"^{names.API}({pattern})")
        found = found[self._launching[found.thread]]
        return union(found.start, found.end)

    def os_calls(self, pattern: str, thread: str) -> Intervals:
        """Of the process's threads whose names match."""
        if not (threads := self.threads(thread)):
            return NEVER
        found = self._named(self.events.os_calls, pattern)
        found = found[np.isin(found.thread, threads)]
        return union(found.start, found.end)

    def threads(self, pattern: str) -> list[int]:
        every = enumerate(self.events.threads)
        return [
            n for n, t in every if t.process in self._processes and re.match(pattern, t.name or "")
        ]

    def frames(self, pattern: str) -> Intervals:
        """The periods of the Python samples that have such a frame."""
        found = self.samples(self.under(pattern) != NONE)
        return union(found.start, found.end)

    def samples(self, frames: Array) -> Spans:
        samples = self.events.samples[: None if frames.any() else 0]
        return samples[frames[samples.frame] & self._launching[samples.thread]]

    def under(self, pattern: str) -> Array:
        """For each frame, and last for NONE: the innermost of its stack that matches, or NONE."""
        texts, text, caller = self._stacks
        fits = np.array([*(bool(re.search(pattern, each)) for each in texts), False])[text]
        found = np.where(fits, np.arange(len(text)), NONE)
        while fits.any() and (caller != NONE).any():  # each round looks twice as far up
            found, caller = np.where(found == NONE, found[caller], found), caller[caller]
        return found

    def without_launches(self, time: Intervals) -> Intervals:
        if not time or not len(self.events.calls):
            return NEVER
        launch = self.events.names_where(_launches)
        for thread in np.flatnonzero(self._launching).tolist():
            calls = self.events.calls.of(thread)
            starts = calls.start[gather(launch, calls.name)]
            time = time[np.searchsorted(starts, time.start) == np.searchsorted(starts, time.end)]
        return time

    # Waits for the GPU

    @cached_property
    def syncs(self) -> Intervals:
        """Explicit ones, and copies that hold the host."""
        return union(self._drains.start, self._drains.end)

    def syncs_in(self, ranges: str) -> Intervals:
        return holding(self.syncs, self.ranges(ranges)) if self.syncs else NEVER

    def syncs_after(self, kernel: str, by_autograd: bool = False) -> Intervals:
        """Those that wait for such a kernel last."""
        drains = self._drains
        if by_autograd:
            drains = drains[self.is_autograd[self.events.calls.thread[drains.call]]]
        if not len(drains) or not (ran := self.kernels(kernel)):
            return NEVER
        last = np.searchsorted(ran.end, drains.end, "right") - 1
        later = self.activity.compute.within(ran.end[last], drains.end - CLOCK_SLACK_NS // 2)
        drains = drains[(last >= 0) & (later <= 0)]
        return union(drains.start, drains.end)

    def syncs_at(self, fits: Callable[[Site], object]) -> Intervals:
        """Those that the hook marked with such a line."""
        if not any(sites := [bool(fits(site)) for site in self.events.sites]):
            return NEVER
        site = np.append(self.events.ranges.site, NONE)[self._drains.mark]
        drains = self._drains[np.array([*sites, False])[site]]
        return union(drains.start, drains.end)

    def syncs_via(self, pattern: str) -> Intervals:
        """Those that a library makes itself. The pattern is for "file:line call"."""
        fits = re.compile(pattern).match
        marked = self.syncs_at(lambda site: fits(f"{site.via} {site.call or ''}"))
        texts, text, caller = self._stacks
        files = [each.rpartition(":")[0] for each in texts]
        inner = np.where(np.array([*(not f for f in files), False])[text], text[caller], text)
        frames = np.array([*(bool(fits(f"{file}:0 ")) for file in files), False])[inner]
        if not (seen := self.instants(frames)):
            return marked
        unmarked = self._drains[self._drains.mark == NONE]
        return join(marked, holding(union(unmarked.start, unmarked.end), seen))

    def instants(self, frames: Array) -> Intervals:
        """When those frames were seen: a sample shows only the middle of its period."""
        found = self.samples(frames)
        middle, sampled = (found.start + found.end) // 2, self.events.capture.sample_ns
        return union(middle, middle + 1) if sampled else union(found.start, found.end)

    # The GPU

    def named_ops(self, pattern: str) -> Ops:
        index = self._index(self.ops, (part.name for part in in_chunks(self.ops)))
        return self.ops[index.rows(pattern, self.ops.name)]

    def kernels(self, pattern: str) -> Intervals:
        found = self.named_ops(pattern)
        return union(found.start, found.end)

    def launched_in(self, time: Intervals, kernel: str | None = None) -> Intervals:
        """When the work runs that was launched in that time."""
        if not time:
            return NEVER
        ops = self.named_ops(kernel) if kernel else self.ops
        ops = ops[time.contains(launch_times(self.events, ops))]
        return union(ops.start, ops.end)

    def copies(self, direction: Direction | None = None, memory: Memory | None = None) -> Intervals:
        """Of more than a few values."""
        copies, rows = self.events.copies, self.activity.rows
        keep = (copies.op >= rows.start) & (copies.op < rows.stop)
        keep &= copies.memory == memory if memory else copies.bytes >= BULK_BYTES
        ops = self.events.ops[
            copies.op[keep & (direction is None or copies.direction == direction)]
        ]
        return union(ops.start, ops.end)

    @cached_property
    def stalls(self) -> Intervals:
        """No kernel runs, for longer than a launch takes."""
        return longer(self.activity.compute.complement(*self.span), _STALL_NS)

    def position(self, times: Array) -> Array:
        """How many operations have begun."""
        return np.asarray(np.searchsorted(self.ops.start, times))

    # How often

    def again(self, time: Intervals) -> Intervals:
        """That time of the host if it keeps coming back, which start-up does not."""
        time = time.clip(*self.span)
        if self.steps and len(self.steps) >= _SEVERAL:
            edges = self.steps.host_edges
            struck = np.flatnonzero(time.within(edges[1:-1], edges[2:]))
            apart = min(2, len(self.steps) - 2)  # one stall can straddle the edge of two steps
            return time if len(struck) and np.ptp(struck) >= apart else NEVER
        late = np.count_nonzero(
            self.position(time.start) > self.position(np.array(self.span)).mean()
        )
        return time if late >= _SEVERAL else NEVER

    def each_step(self, time: Intervals, least: int = 1) -> Intervals:
        """That time if most steps have so many of it."""
        if not time or not self.steps:
            return time if len(time.clip(*self.span)) >= _SEVERAL * least else NEVER
        return time if np.median(self._by_step(time)) >= least else NEVER

    def _by_step(self, time: Intervals) -> Array:
        assert self.steps
        return np.diff(np.searchsorted(time.start, self.steps.edges))

    @cached_property
    def is_autograd(self) -> Array:
        return np.array([thread.autograd for thread in self.events.threads], bool)

    @cached_property
    def communicates(self) -> bool:
        return bool((self.ops.kind == OpKind.COLLECTIVE).any())

    @cached_property
    def _stacks(self) -> tuple[list[str], Array, Array]:
        """The distinct texts of frames; each frame's text; its caller. The last rows serve NONE."""
        frames, index = self.events.frames, dict[str, int]()
        text = [index.setdefault(f"{f.file}:{f.function}", len(index)) for f in frames]
        return list(index), np.array([*text, NONE]), np.array([*(f.caller for f in frames), NONE])

    def _named(self, table: Spans, pattern: str) -> Spans:
        return table[self._index(table, [table.name]).rows(pattern, table.name)]

    def _index(self, table: Ops | Spans, columns: Iterable[Array]) -> _NameIndex:
        if id(table) not in self._indexes:
            self._indexes[id(table)] = _NameIndex(self.events.strings, columns)
        return self._indexes[id(table)]


def _launches(call: str) -> bool:
    return bool(names.KERNEL_LAUNCH_CALL.match(call) or names.GRAPH_LAUNCH_CALL.match(call))
