"""Mark the steps, and have nsys record the ones asked for."""

from __future__ import annotations

from collections.abc import Callable

from . import ranges, sources, workers
from .marks import MarkWriter, Numbered, RangeId, event
from .membership import Membership
from .places import Places
from .state import State, StateFile

# Starting afresh takes nsys about a second, in which loader workers fill their queues and a slow
# loader looks fast. So it is done some steps ahead, yet after the first two, which are huge.
_LEAD_STEPS, _FIRST_STEPS = 8, 2
_STEP, _WARMUP_STEP = Numbered("step"), Numbered("warmup_step")


class CaptureControl:
    def __init__(
        self,
        settings: State,
        shared: StateFile,
        marks: MarkWriter,
        places: Places,
        synchronize: Callable[[], None],
    ) -> None:
        self._settings, self._shared, self._marks, self._places = settings, shared, marks, places
        self._synchronize = synchronize
        self._membership = Membership(shared)
        self._claim = ranges.BATCHES
        self._counting = True
        self._joined = self._announced = self._lead = False
        self._range: RangeId | None = None
        #: Whether marks can still reach a trace, and who wants to hear of a change.
        self.marking = True
        self.on_marking: Callable[[bool], None] = lambda marking: None
        #: Grows with each fresh start, after which loaders have to be described again.
        self.generation = 0
        self.in_loop = False

    def restart(self) -> None:
        """Training has begun, which outranks the batches counted until now."""
        self._close_range()
        if self._claim == ranges.BATCHES:
            self._claim, self._counting, self._joined = ranges.UPDATES, True, False
            self._set_marking(True)

    def begin(self, n: int, source: str) -> None:
        if not self._counting:
            return
        warmup, whole = self._settings.warmup, self._settings.whole
        self.in_loop = True
        if n and not self._announced:
            self._announce()
        if not whole and n <= warmup:
            self._prepare(n, source)
        if self._counting and source != "ranges":
            kind = _STEP if whole or n >= warmup else _WARMUP_STEP
            self._range = self._marks.start(kind.at(n))

    def end(self, n: int) -> None:
        self._close_range()
        if self.is_last(n):
            self._finish()

    def is_last(self, n: int) -> bool:
        last = self._settings.warmup + self._settings.steps - 1
        return self._counting and not self._settings.whole and n == last

    def accepts_own_ranges(self, n: int) -> bool:
        return n < _FIRST_STEPS and not (self._joined and self._claim == ranges.UPDATES)

    def exit(self, complete: int, *, cut: bool) -> None:
        if self.marking:
            self._mark_workers()
        if not self._counting:
            return
        self._close_range()
        if cut:
            self._marks.mark(event("loop_end", n=complete))
        if complete < 0:
            return
        self._announce()
        if self._settings.whole:
            return
        self._synchronize()
        if not self.is_last(complete):
            count, warmup = complete + 1, self._settings.warmup
            self.note(
                "too_few_steps",
                f"The program ended after {count} step{'s' * (count != 1)}, short of {warmup} to "
                f"warm up and {self._settings.steps} to capture. The trace holds "
                + (f"the last {count - warmup}." if count > warmup else "only warm-up.")
                + " Run it for longer, or lower --warmup and --steps.",
            )
        self._membership.leave()

    def program_starts(self) -> None:
        if self._settings.whole or self._claim == ranges.PROGRAM:
            return
        self._close_range()
        self._claim, self._counting, self.in_loop = ranges.PROGRAM, False, True
        self._joined = self._membership.join(ranges.PROGRAM)
        self.generation += 1
        self._set_marking(self._joined)
        self._shared.say(
            "The program starts the profiler itself, so it chooses what is captured."
            if self._joined
            else "The program started the profiler after the capture was closed. "
            "Use --no-hook to record its own range."
        )

    def program_stops(self) -> None:
        if self._claim == ranges.PROGRAM and self._joined:
            self._joined = False
            self._set_marking(False)
            self._mark_workers()
            self._membership.finish(
                ranges.PROGRAM, seal=True, stop=self._settings.stop_after_capture
            )

    def abandon(self) -> None:
        """Do not let a broken hook record the rest of a long job."""
        self._close_range()
        self._set_marking(False)
        if self._joined and self._claim != ranges.PROGRAM:
            self._membership.finish(self._claim, seal=False, stop=False)

    def note(self, id_: str, message: str) -> None:
        self._shared.say(message)
        self._marks.mark(event("note", id=id_, message=message))

    def _prepare(self, n: int, source: str) -> None:
        warmup = self._settings.warmup
        if n == min(warmup, _FIRST_STEPS):
            # Early steps would count as captured if the program marks them. If it may start the
            # profiler, stopping now makes that start quick.
            self._lead = source != "ranges" and not sources.starts_profiler(self._places)
            if not self._lead:
                self._membership.pause(self._claim)
        early = min(warmup, max(_FIRST_STEPS, warmup - _LEAD_STEPS))
        if n == (early if self._lead else warmup) and not self._joined:
            self._synchronize()  # Work launched before the capture would look like idle time.
            self._joined = self._counting = self._membership.join(self._claim)
            self.generation += 1
        if n == warmup and self._joined:
            steps = self._settings.steps
            self._marks.mark(event("capture", warmup=warmup, steps=steps, source=source))

    def _finish(self) -> None:
        settings = self._settings
        self._counting = False
        self._set_marking(False)
        self._synchronize()
        self._mark_workers()
        if not self._membership.await_others(self._claim):
            return
        if self._claim == ranges.BATCHES and (file := sources.trains(self._places)):
            later, wait = f"{file} may train later", True
        elif file := sources.starts_profiler(self._places):
            later, wait = f"{file} may start the profiler itself", not settings.counts_given
        else:
            later, wait = "", False
        stop = settings.stop_after_capture and not wait
        seal = not later and not sources.library_starts_profiler(self._places)
        self._membership.finish(self._claim, seal=seal, stop=stop)
        done = f"Captured {settings.steps} step{'s' * (settings.steps != 1)}."
        if stop:
            self._shared.say(f"{done} Ending the job once the trace is written.")
        else:
            reason = f", as {later}" if later and settings.stop_after_capture else ""
            if reason and self._claim != ranges.BATCHES:
                reason += " (give --steps to stop it all the same)"
            self._shared.say(f"{done} The job runs on{reason}; Ctrl-C ends it and keeps the trace.")

    def _mark_workers(self) -> None:
        workers.mark_samples(self._shared.folder, self._marks, self._places)

    def _announce(self) -> None:
        self._announced = True
        with self._shared.edit() as state:
            state.saw_steps = True

    def _close_range(self) -> None:
        if self._range is not None:
            self._marks.end(self._range)
            self._range = None

    def _set_marking(self, marking: bool) -> None:
        self.marking = marking
        self.on_marking(marking)
