"""Climb from the job as it is: which fixes to try, in what order, and which to keep."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from nsysan._base.units import percent
from nsysan._tune.draft import Choice
from nsysan._tune.inside.messages import Report
from nsysan._tune.judge import LEAST_GAIN, Gain, find_gain
from nsysan._tune.profiles import Profile
from nsysan._tune.runs import RunFailed
from nsysan._tune.source import NoEdit
from nsysan._tune.switches import SWITCHES, make_draft
from nsysan._tune.trials import Trials

WORKERS, PERSISTENT = "loader_workers", "persistent_workers"
PINNED, STREAM, CACHE = "pinned_async_copy", "copy_stream", "keep_allocator_cache"
_ROUNDS, _TURNS, _WORKER_TRIES = 3, 4, 3
_PROMISING, _HOPELESS = 1.02, 0.6
_STARVED = 0.05  # of the time, spent on fetching
_SPARE = 1.5  # a worker is slower than the loop was, and one that only just keeps up stalls it


@dataclass
class Attempt:
    choice: Choice
    fixes: frozenset[str]  # what it adds to the best so far
    predicted: float | None = None
    kept: bool = False
    reason: str = "The search ended before it was decided."
    gain: float | None = None
    failed: bool = False


class Search:
    """Its fields hold what is known so far, whenever it is stopped."""

    def __init__(self, trials: Trials, allowed: frozenset[str]) -> None:
        self._trials, self._allowed = trials, allowed
        self._order: list[Choice] = []  # of the timed runs
        self.best = Choice()
        self.runs: dict[Choice, list[Report]] = defaultdict(list)
        self.attempts: list[Attempt] = []
        #: Why a fix that was wanted was not tried.
        self.obstacles: dict[str, str] = {}
        self.profile: Profile | None = None
        self.profiled: Choice | None = None

    def run(self) -> None:
        self.runs[self.best].append(self._trials.begin())
        self._order.append(self.best)
        self.attempts.append(Attempt(self.best, frozenset(), None, True, "The job as it is."))
        self._look()
        for number in range(_ROUNDS):
            before = self.best
            for fixes in self._candidates(first=not number):
                self._try(fixes - self.best.fixes | fixes & {WORKERS})
            if self.best == before:
                break
            self._look()  # the bottleneck has moved
        if len(self.runs[self.best]) < 2:
            self._time_best()

    def rate(self, choice: Choice) -> float:
        return geometric_mean(run.rate for run in self.runs[choice])

    def _look(self) -> None:
        if profile := self._trials.profile(self.best, self.rate(self.best)):
            self.profile, self.profiled = profile, self.best

    def _candidates(self, *, first: bool) -> Iterator[frozenset[str]]:
        """Lazy, as each depends on what became of the last. Slow starters come last."""
        job, loader = self._trials.job, self._trials.job.loader

        def wanted(fix: str) -> bool:
            if (permit := SWITCHES[fix].permit) is not None:
                # A profile cannot show all that these gain, so each gets one trial in any case.
                return permit in self._allowed and (first or self._names(fix))
            return self._names(fix) or (first and self.profile is None and job.cuda)

        def each(*groups: set[str]) -> Iterator[frozenset[str]]:
            for group in groups:
                new = {fix for fix in group - self.best.fixes if wanted(fix)}
                yield frozenset(fix for fix in new if self._can(fix, group))

        restarts = bool(loader and loader.epochs > 1)
        forks = restarts and loader and loader.workers and not loader.persistent
        if forks and self._is_starved(self.runs[self.best][-1]) and self._can(PERSISTENT):
            yield frozenset({PERSISTENT})
        if self._is_starved(self.runs[self.best][-1]) and self._can(WORKERS):
            lasting = (
                restarts and not (loader and loader.workers) and self._can(PERSISTENT, {WORKERS})
            )
            yield frozenset({WORKERS, PERSISTENT} if lasting else {WORKERS})
        yield from each({PINNED})
        if job.cache_emptied and self._can(CACHE):
            yield frozenset({CACHE})
        if not job.survey.autocast or self._names("tf32"):
            yield from each({"tf32"})
        # Tensor cores want both at once; either alone may gain nothing.
        yield from each({"mixed_precision", "channels_last"}, {"mixed_precision"})
        yield from each({"channels_last"}, {"fused_optimizer"})
        if wanted(STREAM) and STREAM not in self.best.fixes:
            partner = {PINNED} if loader and not loader.pinned else set()
            if self._can(STREAM, partner):
                yield frozenset({STREAM, *partner})
        if self._names("cuda_graph"):
            alone = job.survey.compiled or "compile" in self.best.fixes
            if "compile" in self._allowed and self._can(
                "cuda_graph", set() if alone else {"compile"}
            ):
                yield frozenset({"cuda_graph"} if alone else {"compile", "cuda_graph"})
        yield from each({"compile"})

    def _names(self, fix: str) -> bool:
        return self.profile is not None and fix in self.profile.named

    def _can(self, fix: str, partners: set[str] | None = None) -> bool:
        """Partners count only if they are what it builds on."""
        needed = (partners or set()) & {WORKERS, PINNED, "compile"}
        fixes = self.best.fixes | needed | {fix}
        try:
            make_draft(self._trials.job, Choice(fixes, 1 if WORKERS in fixes else None))
        except NoEdit as obstacle:
            self.obstacles[fix] = str(obstacle)
            return False
        return True

    def _is_starved(self, run: Report) -> bool:
        return run.loader is not None and run.waiting >= _STARVED

    def _try(self, fixes: frozenset[str]) -> None:
        if not fixes:
            return
        choice, last = Choice(self.best.fixes | fixes, self.best.workers), self.runs[self.best][-1]
        if WORKERS in fixes:
            if (count := self._more_workers(last)) is None:
                return
            choice = Choice(choice.fixes, count)
        if choice in self._order:
            return
        attempt = Attempt(choice, fixes)
        self.attempts.append(attempt)
        try:
            self._time(choice)
            self._add_partners(attempt, last)
            if self.profile:
                attempt.predicted = self.profile.predict(choice.fixes, attempt.choice.workers)
            self._take_turns(attempt)
        except (RunFailed, NoEdit) as failure:
            attempt.failed = True
            attempt.reason = f"It {failure}" if isinstance(failure, RunFailed) else str(failure)

    def _add_partners(self, attempt: Attempt, last: Report) -> None:
        """More workers while the loop starves, and pinning if their batches are slow without."""
        for _ in range(_WORKER_TRIES - 1):
            run = self.runs[attempt.choice][-1]
            hungrier = run.waiting > last.waiting + _STARVED and run.rate < LEAST_GAIN * last.rate
            if not (self._is_starved(run) and (WORKERS in attempt.fixes or hungrier)):
                break
            count = self._more_workers(run, double=True)
            if not (count and self._can(WORKERS) and self._improve(attempt, WORKERS, count)):
                break
        slow = self.runs[attempt.choice][-1].rate < LEAST_GAIN * last.rate
        unpinned = last.loader and not last.loader.pinned and PINNED not in attempt.choice.fixes
        if slow and unpinned and WORKERS in attempt.fixes and last.cuda and self._can(PINNED):
            self._improve(attempt, PINNED, attempt.choice.workers)

    def _improve(self, attempt: Attempt, fix: str, workers: int | None) -> bool:
        """One run decides this; the outcome must still beat the best in turns."""
        choice = Choice(attempt.choice.fixes | {fix}, workers)
        try:
            better = self._time(choice).rate >= LEAST_GAIN * self.rate(attempt.choice)
        except RunFailed:
            return False
        if better:
            attempt.choice, attempt.fixes = choice, attempt.fixes | {fix}
        return better

    def _more_workers(self, run: Report, *, double: bool = False) -> int | None:
        assert run.loader is not None
        now, most = run.loader.workers, self._trials.most_workers()
        if now >= most:
            self.obstacles[WORKERS] = (
                f"The loop waits for batches {percent(run.waiting)} of the time, but the cores and "
                f"shared memory allow no more than {most} workers. Make each sample cheaper."
            )
            return None
        # Fed at once, a step would take what is left of it, or what its kernels take.
        ceiling = self.profile and self.profiled == self.best and self.profile.ceiling
        rest = max(1 - run.waiting, run.rate / ceiling if ceiling else 0, 0.01)
        needed = (now or run.waiting) / rest * _SPARE
        return min(most, max(math.ceil(needed), 2 * now if double else now + 1))

    def _take_turns(self, attempt: Attempt) -> None:
        choice, best = attempt.choice, self.best
        old, new = [self.runs[best][-1].rate], [self.runs[choice][-1].rate]
        # Hosts drift, so a run is given up only against one made just before or after it.
        adjacent = self._order[-2:] == [best, choice]
        while True:
            gain = find_gain(old, new)
            attempt.gain = gain.expected
            doubtful = gain.expected < (_PROMISING if adjacent else _HOPELESS)
            if gain.is_clear or doubtful or len(new) >= _TURNS:
                break
            if len(old) > len(new):
                new.append(self._time(choice).rate)
            else:
                old.append(self._time_best().rate)
            adjacent = True
        attempt.kept, attempt.reason = gain.is_clear, _reason(gain, len(old) + len(new))
        if attempt.kept:
            self.best = choice

    def _time(self, choice: Choice) -> Report:
        self._order.append(choice)
        run = self._trials.time(choice)
        self.runs[choice].append(run)
        return run

    def _time_best(self) -> Report:
        try:
            return self._time(self.best)
        except RunFailed as failure:
            raise Unsteady(f"A configuration that had run before {failure}") from failure


class Unsteady(Exception):
    """Nothing can be measured against a job that fails now and then."""


def _reason(gain: Gain, runs: int) -> str:
    change = f"{gain.expected - 1:+.1%}"
    if gain.is_clear:
        return f"{change}, beyond the noise of {runs} runs in turn."
    if gain.expected < _PROMISING:
        return f"No gain: {change}."
    if gain.low > 1:
        return f"{change} is under the {LEAST_GAIN - 1:.0%} that is worth an edit."
    return f"{change} is within the noise of {runs} runs in turn."
