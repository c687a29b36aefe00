"""Mark the steps, and have the profiler record the ones asked for."""

from __future__ import annotations

import atexit
from collections.abc import Callable
from contextlib import suppress

from .. import ranges, sources, workers
from ..halt import Halt
from ..length import Length
from ..marks import MarkWriter, Numbered, RangeId, event
from ..membership import Membership
from ..runtime import Hook
from ..state import StateFile
from ..steps import StepListener
from ..switch import ProfilerGone
from ..torch_profiler import Annotations, TorchMembership
from .facts import FactFinder
from .work import CENSUS_STEP, WorkFinder

# Starting afresh takes nsys about a second, in which loader workers fill their queues and a slow
# loader looks fast. So it is done some steps ahead, yet after the first two, which are huge,
# and the census, which needs PyTorch's profiler for itself.
_LEAD_STEPS, _FIRST_STEPS = 8, 2
# How long --stop-after-capture waits for training to begin, if the source hints at it or does not.
_LIKELY_S, _UNLIKELY_S = 60, 5
_STOPPING = "The job pauses while the profiler stops."
_STEP, _WARMUP_STEP = Numbered("step"), Numbered("warmup_step")


class CaptureControl(StepListener):
    def __init__(self, hook: Hook, shared: StateFile) -> None:
        with shared.edit() as settings:
            settings.saw_torch = True
        self.membership: Membership | TorchMembership
        if settings.profiler == "torch":
            hook.marks = writer = Annotations(hook.torch)
            self.membership = TorchMembership(hook.torch, shared, writer)
            atexit.register(hook.safely, self.membership.leave)
        else:
            hook.marks, self.membership = MarkWriter(), Membership(shared)
        self.hook, self._settings, self._synchronize = hook, settings, hook.synchronize
        self._shared, self._marks, self._places = shared, hook.marks, hook.places
        self._halt = Halt(shared) if settings.stop_after_capture else None
        self.length = Length(settings.warmup, settings.steps, exact=settings.exact)
        # Only nsys sees the program's own NVTX ranges.
        self._sees_own_steps = settings.profiler == "nsys"
        self._claim = ranges.BATCHES
        self._counting = True
        self._joined = self._announced = self._lead = False
        self._range: RangeId | None = None
        #: Who wants to hear whether marks can still reach a trace.
        self.on_marking: Callable[[bool], None] = lambda marking: None
        self.in_loop, hook.marking = False, True
        self._facts = FactFinder(hook)
        self.work = WorkFinder(hook, 0 if settings.whole else settings.warmup)
        hook.count_steps(self, self._failed)
        hook.on_iterator.append(workers.note_iterator)
        hook.on_batch.append(lambda loader, _: self.length.fetched(loader.queue))

    def count(self, warmup: int, steps: int) -> None:
        """Other numbers of steps, before the first."""
        self._settings.warmup = self.work.warmup = warmup
        self._settings.steps = steps
        self.length = Length(warmup, steps, exact=self._settings.exact)

    def restart(self) -> None:
        """Training has begun, which outranks the batches counted until now, or seemed to have."""
        self._close_range()
        if self._claim == ranges.PROGRAM:
            return
        self.work.restart()
        if self.hook.steps.provisional and not self._joined:
            self._claim = ranges.BATCHES
        elif self._claim == ranges.BATCHES:
            self._claim, self._counting, self._joined = ranges.UPDATES, True, False
            self._set_marking(True)

    def begin(self, n: int, source: str) -> None:
        if self._claim == ranges.PROGRAM and self._joined and not self._sees_own_steps:
            self._range = self._marks.start(_STEP.at(n))
        if not self._counting:
            return
        warmup, whole = self._settings.warmup, self._settings.whole
        self.in_loop = True
        if n and not self._announced:
            self._announce()
        if not whole and n <= warmup:
            self._prepare(n, source)
        if self._counting and not (source == "ranges" and self._sees_own_steps):
            kind = _STEP if whole or n >= warmup else _WARMUP_STEP
            self._range = self._marks.start(kind.at(n))

    def end(self, n: int) -> None:
        self._close_range()
        if n < self._settings.warmup:
            self.work.end()
        elif self.is_last(n):
            self._finish(n + 1 - self._settings.warmup)
        if self._halt and not self.hook.marking:
            self._halt.between_steps()

    def is_last(self, n: int) -> bool:
        return self._counting and not self._settings.whole and self.length.is_last(n)

    def accepts_own_ranges(self, n: int) -> bool:
        return n < _FIRST_STEPS and not (self._joined and self._claim == ranges.UPDATES)

    def exit(self, complete: int, *, cut: bool) -> None:
        if holders := self.work.out_of_memory():
            self.note("out_of_memory", holders)
        self.work.stop()
        if self.hook.marking:
            self._sum_up()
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
        count, warmup = complete + 1, self._settings.warmup
        if count < warmup + self._settings.steps:
            self.note(
                "too_few_steps",
                f"The program ended after {count} step{'s' * (count != 1)}, short of {warmup} to "
                f"warm up and {self._settings.steps} to capture. The trace holds "
                + (f"the last {count - warmup}." if count > warmup else "only warm-up.")
                + " Run it for longer, or lower --warmup and --steps.",
            )
        self.membership.leave()

    def program_starts(self) -> None:
        if self._settings.whole or self._claim == ranges.PROGRAM:
            return
        self._close_range()
        self._claim, self._counting, self.in_loop = ranges.PROGRAM, False, True
        self.work.stop()
        self._join()
        self._set_marking(self._joined)
        with self._shared.edit() as state:
            state.captured |= self._joined
        self._shared.say(
            "The program starts the profiler itself, so it chooses what is captured."
            if self._joined
            else "The program started the profiler after the capture was closed. "
            "Use --no-hook to record its own range."
        )

    def program_stops(self) -> None:
        if self._claim == ranges.PROGRAM and self._joined:
            self._joined = False
            self._close_range()
            self._set_marking(False)
            self._sum_up()
            self._shared.say(_STOPPING)
            stop_in = 0 if self._settings.stop_after_capture else None
            self.membership.finish(ranges.PROGRAM, seal=True, stop_in=stop_in)
            if self._halt:
                self._halt.between_steps()

    def abandon(self) -> None:
        """Do not let a broken hook record the rest of a long job."""
        self._close_range()
        self.work.stop()
        self._counting = False
        self._set_marking(False)
        if self._joined and not (self._claim == ranges.PROGRAM and self._sees_own_steps):
            self._joined = False
            self.membership.finish(self._claim, seal=False, stop_in=None)

    def note(self, id_: str, message: str) -> None:
        self._shared.say(message)
        self._marks.mark(event("note", id=id_, message=message))

    def _failed(self, error: Exception, function: str) -> None:
        what = f"The hook failed ({type(error).__name__} in {function}) and marked"
        what = "nsys was ended, and captured" if isinstance(error, ProfilerGone) else what
        with suppress(Exception):
            self.note("hook_failed", f"{what} no more. The job was not affected.")
        self.abandon()

    def _prepare(self, n: int, source: str) -> None:
        warmup = self._settings.warmup
        if n == min(warmup, _FIRST_STEPS):
            # Early steps would count as captured if the program marks them. If it may start the
            # profiler, stopping now makes that start quick.
            self._lead = source != "ranges" and not sources.starts_profiler(self._places)
            if not self._lead or isinstance(self.membership, TorchMembership):
                self.membership.pause(self._claim)
        early = min(warmup, max(CENSUS_STEP + 1, warmup - _LEAD_STEPS))
        if n == (early if self._lead else warmup) and not self._joined:
            self._synchronize()  # Work launched before the capture would look like idle time.
            self._shared.say(f"The job pauses while the profiler gets ready for step {warmup}.")
            self._counting = self._join()
        if not self._counting:
            self.work.stop()
        self.work.begin(n, recorded=self._joined)
        if n == warmup and self._joined:
            with self._shared.edit() as state:
                state.captured = True
            self.length.begin(has_ranks=self.hook.has_ranks())
            steps = self._settings.steps
            self._marks.mark(event("capture", warmup=warmup, steps=steps, source=source))

    def _join(self) -> bool:
        self._joined = self.membership.join(self._claim)
        self.hook.generation += 1
        if self._joined and self._settings.unprofiled:
            self._marks.mark(event("calibration", steps_per_s=self._settings.unprofiled))
        return self._joined

    def _finish(self, count: int) -> None:
        settings, places = self._settings, self._places
        self._counting = False
        self._set_marking(False)
        self._synchronize()
        self._sum_up(settings.warmup + count)
        self._shared.say(_STOPPING)
        if not self.membership.await_others(self._claim):
            return
        stop, patience, note = settings.stop_after_capture, 0, ""
        has_optimizer = self.hook.steps.has_optimizer
        if self._claim == ranges.BATCHES and (file := sources.trains(places, has_optimizer)):
            patience, note = _LIKELY_S, f", unless {file} begins to train"
        elif self._claim == ranges.BATCHES and has_optimizer:
            patience, note = _UNLIKELY_S, ", unless it begins to train"
        elif file := sources.starts_profiler(places):
            stop = stop and settings.counts_given
            note = f", as {file} may start the profiler itself (give --steps to stop all the same)"
        seal = not note and (stop or not sources.library_starts_profiler(places))
        if not stop:
            note = note if settings.stop_after_capture else ""
            then = f"The job runs on{note}; Ctrl-C ends it and keeps the trace."
        else:
            then = f"Ending the job in {patience} s{note}." if patience else "Ending the job."
        self._shared.say(f"Captured {count} step{'s' * (count != 1)}. {then}")
        self.membership.finish(self._claim, seal=seal, stop_in=patience if stop else None)

    def _sum_up(self, n: int | None = None) -> None:
        self.work.sum_up(n)
        workers.mark_samples(self._shared.folder, self._marks, self._places)
        self._marks.mark(event("facts", **self._facts.for_mark()))

    def _announce(self) -> None:
        self._announced = True
        with self._shared.edit() as state:
            state.saw_steps = True

    def _close_range(self) -> None:
        if self._range is not None:
            self._marks.end(self._range)
            self._range = None

    def _set_marking(self, marking: bool) -> None:
        self.hook.marking = marking
        self.on_marking(marking)
