"""Climb from the job as it is: which fixes to try, in what order, and which to keep."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from nsysan._base.units import percent
from nsysan._tune.draft import Choice
from nsysan._tune.inside.messages import Report
from nsysan._tune.judge import LEAST_GAIN, PROMISING, find_gain
from nsysan._tune.profiles import Profile
from nsysan._tune.runs import RunFailed
from nsysan._tune.source import NoEdit
from nsysan._tune.supply import is_hungrier, is_saturated, is_starved, restarts, workers_needed
from nsysan._tune.switches import SWITCHES, make_draft
from nsysan._tune.trials import Trials

WORKERS, PERSISTENT = "loader_workers", "persistent_workers"
PINNED, STREAM, CACHE = "pinned_async_copy", "copy_stream", "keep_allocator_cache"
AUTOCAST, LAYOUT, GRAPHS = "mixed_precision", "channels_last", "cuda_graph"
_SHORTER_KERNELS = frozenset({"tf32", AUTOCAST, LAYOUT})
_ROUNDS, _TURNS, _WORKER_TRIES = 3, 4, 3
_HOPELESS = 0.6
# Of a step, spent in kernels: under the first, faster ones gain little; under the second, the
# host may be what holds the GPU back.
_FEW_KERNELS, _GAPS = 0.3, 0.8


@dataclass
class Attempt:
    choice: Choice
    fixes: frozenset[str]  # what it adds to the best so far
    predicted: float | None = None
    kept: bool = False
    reason: str = "The search ended before it was decided."
    gain: float | None = None
    failed: bool = False
    gaps: bool = False  # The host held the GPU back, which would hide shorter kernels.


class Search:
    """Its fields hold what is known so far, whenever it is stopped."""

    def __init__(self, trials: Trials, allowed: frozenset[str]) -> None:
        self._trials, self._allowed = trials, allowed
        self._order: list[Choice] = []  # of the timed runs
        self._underfed: Choice | None = None  # a faster model than this one's ran out of batches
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
        for _ in range(_ROUNDS):
            before = self.best
            for fixes in self._candidates():
                self._try(frozenset(fixes))
            if self.best == before:
                break
            self._look()  # the bottleneck has moved
        if len(self.runs[self.best]) < 2:
            self._time_best()

    def rate(self, choice: Choice) -> float:
        return geometric_mean(run.rate for run in self.runs[choice])

    @property
    def _last(self) -> Report:
        return self.runs[self.best][-1]

    def _look(self) -> None:
        if profile := self._trials.profile(self.best, self._last, self.rate(self.best)):
            self.profile, self.profiled = profile, self.best

    def _candidates(self) -> Iterator[set[str]]:
        """Lazy, as each depends on what became of the last. Slow starters come last."""
        job = self._trials.job
        host_keeps_up = not self._has_gaps()
        tried: set[str] = set()
        for each in self.attempts:
            hidden = each.gaps and not each.failed and host_keeps_up
            tried |= each.fixes - _SHORTER_KERNELS if hidden else each.fixes

        def wanted(*group: str, anyway: bool = True) -> set[str]:
            """A profile cannot show all that a fix gains, so most get one trial in any case."""
            return {
                fix
                for fix in group
                if fix not in self.best.fixes
                and SWITCHES[fix].permit in (None, *self._allowed)
                and ((anyway and fix not in tried) or self._names(fix))
                and self._can(fix, group)
            }

        def building(fix: str, base: str, *, present: bool, anyway: bool) -> set[str]:
            if not wanted(fix, *([] if present else [base]), anyway=anyway) & {fix}:
                return set()
            return {fix} if present or base in self.best.fixes else {fix, base}

        blind = job.cuda and self.profile is None
        if is_starved(self._last, profiled=self._names(WORKERS)) and self._can(WORKERS):
            yield {WORKERS}
        if is_starved(self._last) and restarts(self._last):
            yield wanted(PERSISTENT)
        yield wanted(PINNED, anyway=blind)
        if job.cache_emptied:
            yield wanted(CACHE)
        # Tensor cores want both at once; but either may also fail, or lose what the other gains.
        yield from (wanted(*group) for group in [(AUTOCAST, LAYOUT), (AUTOCAST,), (LAYOUT,)])
        yield wanted("tf32", anyway=AUTOCAST not in self.best.fixes)
        yield wanted("fused_optimizer")
        pinned = not self._last.loader or self._last.loader.pinned
        yield building(STREAM, PINNED, present=pinned, anyway=blind)
        if self._kernel_share() >= _FEW_KERNELS:
            yield wanted("compile")
        gaps = blind or self._has_gaps()
        yield building(GRAPHS, "compile", present=job.survey.compiled, anyway=gaps)
        yield wanted("compile")
        # Gains that were each lost in the noise may show together.
        hopeful = [each.fixes for each in self.attempts if (each.gain or 0) >= PROMISING]
        if (
            len(rest := {fixes - self.best.fixes - {WORKERS} for fixes in hopeful} - {frozenset()})
            > 1
        ):
            yield set().union(*rest)

    def _kernel_share(self) -> float:
        """Of a step of the best so far. Too high once its kernels are faster than the profile's."""
        ceiling = self.profile and self.profile.ceiling
        return self.rate(self.best) / ceiling if ceiling else 1.0

    def _has_gaps(self) -> bool:
        return self._kernel_share() < _GAPS

    def _names(self, fix: str) -> bool:
        return self.profile is not None and fix in self.profile.named

    def _can(self, fix: str, partners: Iterable[str] = ()) -> bool:
        """Partners count only if they are what it builds on."""
        limited = is_saturated(self._last, self._trials.most_workers())
        limited |= self._underfed == self.best
        if limited and fix not in (WORKERS, PERSISTENT):
            self.obstacles[fix] = "It can gain nothing while the loader only just keeps up."
            return False
        if fix in _SHORTER_KERNELS and (share := self._kernel_share()) < _FEW_KERNELS:
            self.obstacles[fix] = f"It shortens kernels, which take {percent(share)} of a step."
            return False
        fixes = self.best.fixes | {fix} | {WORKERS, PINNED, "compile"}.intersection(partners)
        try:
            make_draft(self._trials.job, Choice(fixes, 1 if WORKERS in fixes else None))
        except NoEdit as obstacle:
            self.obstacles[fix] = str(obstacle)
            return False
        return True

    def _try(self, fixes: frozenset[str]) -> None:
        if not fixes:
            return
        choice, last = Choice(self.best.fixes | fixes, self.best.workers), self._last
        if WORKERS in fixes:
            if (count := self._more_workers(last)) is None:
                return
            choice = Choice(choice.fixes, count)
        if choice in self._order:
            return
        attempt = Attempt(choice, fixes, gaps=self._has_gaps())
        self.attempts.append(attempt)
        try:
            self._time(choice)
            self._add_partners(attempt, last)
            if self.profile:
                attempt.predicted = self.profile.predict(choice.fixes, attempt.choice.workers)
            self._take_turns(attempt)
            run = self.runs[attempt.choice][-1]
            if not attempt.kept and run.supply and is_hungrier(run, last):
                self._underfed = self.best
        except (RunFailed, NoEdit) as failure:
            attempt.failed = True
            attempt.reason = f"It {failure}" if isinstance(failure, RunFailed) else str(failure)

    def _add_partners(self, attempt: Attempt, last: Report) -> None:
        """More workers while the loop starves, and whatever workers are slow without."""
        for _ in range(_WORKER_TRIES - 1):
            run = self.runs[attempt.choice][-1]
            hungrier = is_hungrier(run, last) and run.rate < LEAST_GAIN * last.rate
            if not (is_starved(run) and (WORKERS in attempt.fixes or hungrier)):
                break
            count = self._more_workers(run)
            if not (count and self._can(WORKERS) and self._improve(attempt, {WORKERS}, count)):
                break
        run = self.runs[attempt.choice][-1]
        if WORKERS in attempt.fixes and run.loader and run.rate < LEAST_GAIN * last.rate:
            needs = {PERSISTENT: restarts(run), PINNED: run.cuda and not run.loader.pinned}
            if partners := {fix for fix in needs if needs[fix] and self._can(fix, [WORKERS])}:
                self._improve(attempt, partners, attempt.choice.workers)

    def _improve(self, attempt: Attempt, fixes: set[str], workers: int | None) -> bool:
        """One run decides this; the outcome must still beat the best in turns."""
        choice = Choice(attempt.choice.fixes | fixes, workers)
        try:
            better = self._time(choice).rate >= LEAST_GAIN * self.rate(attempt.choice)
        except RunFailed:
            return False
        if better:
            attempt.choice, attempt.fixes = choice, attempt.fixes | fixes
        return better

    def _more_workers(self, run: Report) -> int | None:
        assert run.loader is not None
        now, most = run.loader.workers, self._trials.most_workers()
        if now >= most:
            self.obstacles[WORKERS] = (
                f"The loop waits for batches {percent(run.waiting)} of the time, but the cores and "
                f"shared memory allow no more than {most} workers. Make each sample cheaper."
            )
            return None
        ceiling = self.profile.ceiling if self.profile and self.profiled == self.best else None
        return min(most, workers_needed(run, ceiling))

    def _take_turns(self, attempt: Attempt) -> None:
        choice, best = attempt.choice, self.best
        old, new = [self.runs[best][-1].rate], [self.runs[choice][-1].rate]
        # Hosts drift, so a run is given up only against one made just before or after it; and
        # one run does not outweigh the profile's plan.
        adjacent = self._order[-2:] == [best, choice]
        least = 2 if self.profile and attempt.fixes & self.profile.planned else 1
        while True:
            gain = find_gain(old, new)
            attempt.gain = gain.expected
            doubtful = gain.expected < _HOPELESS
            if adjacent and len(new) >= least and len(self.runs[best]) > 1:
                doubtful = gain.expected < max(PROMISING, 1 + gain.noise * (len(new) > 1))
            if gain.is_clear or doubtful or len(new) >= _TURNS:
                break
            if len(old) > len(new):
                new.append(self._time(choice).rate)
            else:
                old.append(self._time_best().rate)
            adjacent = True
        attempt.kept, attempt.reason = gain.is_clear, gain.describe(len(old) + len(new))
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
