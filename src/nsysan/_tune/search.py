"""Climb from the job as it is: first by the likely bundles of fixes, then by one at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from statistics import geometric_mean

from nsysan._analysis.fixes.fix import Fix, Unfit
from nsysan._analysis.fixes.registry import FIXES
from nsysan._analysis.fixes.standing import Standing
from nsysan._base.units import percent
from nsysan._capture.hook.messages import Report
from nsysan._tune.choice import Choice
from nsysan._tune.judge import LEAST_GAIN, PROMISING, find_gain
from nsysan._tune.profiles import Profile
from nsysan._tune.runs import RunFailed
from nsysan._tune.trials import Trials

_ROUNDS, _TURNS, _LATE_TURNS, _RAISES = 3, 4, 3, 2
_HOPELESS, _HARMFUL, _WORTH_WAITING = 0.6, 0.85, 1.1
_MANY_MORE = 1.25
_HUNGRIER = 0.15  # of the time, spent on fetching


@dataclass
class Attempt:
    choice: Choice
    added: Choice  # to the best so far
    predicted: float | None = None
    kept: bool = False
    reason: str = "The search ended before it was decided."
    gain: float | None = None
    failed: bool = False
    bundled: bool = False
    gaps: bool = False  # The host held the GPU back, which would hide shorter kernels.


class Search:
    """Its fields hold what is known so far, whenever it is stopped."""

    def __init__(
        self, trials: Trials, allowed: list[Fix], on_best: Callable[["Search"], object] = id
    ) -> None:
        self.trials, self.allowed, self._on_best = trials, allowed, on_best
        self._order: list[Choice] = []  # of the timed runs
        self._underfed: Choice | None = None  # a faster model than this one's ran out of batches
        self._looked: Choice | None = None
        self._is_hurried = False
        self.best = Choice()
        self.runs: dict[Choice, list[Report]] = defaultdict(list)
        self.attempts: list[Attempt] = []
        #: Why a fix that was wanted was not tried.
        self.obstacles: dict[str, str] = {}
        #: By fix, the bundle that has been timed without it.
        self.parts: dict[str, Choice] = {}
        self.profile: Profile | None = None
        self.profiled: Choice | None = None
        self.first_profile: Profile | None = None

    def begin(self) -> None:
        """As far as the fixes that start quickly: they give a patch soon, and fail cheaply."""
        self.runs[self.best].append(self.trials.begin())
        self._order.append(self.best)
        self.attempts.append(Attempt(self.best, self.best, None, True, "The job as it is."))
        self.look()
        self.first_profile = self.profile
        quick = Choice().plus(self._bundle(slow_start=False))
        if quick.count == self.trials.most_workers():
            # If even these cannot keep up, no other fix would gain.
            self._try({fix.id: quick.values[fix.id] for fix in quick.fixes if fix.counted})
        # A host that sets the pace is noisy, so a small gain is cheaper shown with the next bundle.
        self._is_hurried = self.standing.has_gaps and bool(self._bundle(slow_start=True))
        self.try_together(self._bundle(slow_start=False))
        self.look()

    def go_on(self) -> None:
        base, last, was_hurried = self.best, self.attempts[-1], self._is_hurried
        self._is_hurried = False
        self.try_together(self._bundle(slow_start=True))
        if was_hurried and self.best == base and not last.kept and (last.gain or 0) >= PROMISING:
            self.attempts.remove(last)
            self._try(last.added.values, bundled=last.bundled)
        self.look()
        for _ in range(_ROUNDS):
            before, spent, done = self.best, self._spent(), [set[str]()]
            while True:
                # Twice, as a fix may stand back for a later one that is then refused.
                changes = chain(self._candidates(spent), self._candidates(spent))
                if not (change := next((c for c in changes if c.keys() not in done), None)):
                    break
                done.append(set(change))
                if not self.trials.pace.is_late or self._is_worth_the_wait(change):
                    self._try(change)
            if self.best == before:
                break
            self.look()  # the bottleneck has moved
        # A gain that was kept after one run is plain.
        if len(self.runs[self.best]) < 2 and not (self.best.items and self.trials.pace.is_overdue):
            self._time_best()

    def try_together(self, change: dict[str, int]) -> None:
        """If that fails, in two parts: the likely culprits after the rest, or else halves."""
        items = list(change.items())
        attempt = self._try(change, bundled=len(items) > 1) if items else None
        if attempt and attempt.failed and len(items) > 1:
            suspects = {id_ for id_ in change if re.search(FIXES[id_].fails_with, attempt.reason)}
            suspects = suspects or {id_ for id_ in change if FIXES[id_].reshapes}
            items.sort(key=lambda item: item[0] in suspects)
            cut = -len(suspects) if 0 < len(suspects) < len(items) else len(items) // 2
            for part in (items[:cut], items[cut:]):
                self.try_together(dict(part))

    def forget(self, fix: str) -> None:
        """It is now made in another way."""
        self.attempts = [each for each in self.attempts if fix not in each.choice.values]
        for choice in [each for each in self.runs if fix in each.values]:
            del self.runs[choice]

    def keep(self, choice: Choice) -> None:
        self.best, self.obstacles, self.trials.best = choice, {}, choice
        self._on_best(self)

    def rate(self, choice: Choice) -> float:
        return geometric_mean(self.rates(choice))

    def rates(self, choice: Choice) -> list[float]:
        return [run.rate for run in self.runs[choice]]

    def spread(self, *choices: Choice) -> float:
        """The widest ratio between two runs of one of these."""
        return max(max(rates) / min(rates) for rates in map(self.rates, choices))

    @property
    def tried(self) -> set[str]:
        return {id_ for attempt in self.attempts for id_ in attempt.added.values}

    @property
    def _hopeful(self) -> list[Choice]:
        return [each.added for each in self.attempts if (each.gain or 0) >= PROMISING]

    @property
    def standing(self) -> Standing:
        trials, ceiling = self.trials, self.profile and self.profile.ceiling
        return Standing(
            trials.facts,
            self.runs[self.best][-1],
            kept=self.best.values,
            pending={fix.id for fix in self.allowed} - self.tried - self.obstacles.keys(),
            named=self.profile.named if self.profile else (),
            blind=trials.facts.cuda and self.profile is None,
            kernel_share=self.rate(self.best) / ceiling if ceiling else None,
            most_workers=trials.most_workers(),
        )

    def want(self, fix: Fix, job: Standing, base: Choice) -> dict[str, int]:
        """The fix with its value, if it is wanted on top of `base` and can be made."""
        try:
            value = fix.wanted(job)
            if not value or base.plus({fix.id: value}) == base:
                return {}
            is_fed = any(each.replaces and each.relieves == "loader" for each in base.fixes)
            starves = (job.is_saturated and not is_fed) or self._underfed == base
            if starves and fix.relieves != "loader":
                raise Unfit("It can gain nothing while the loader only just keeps up.")
            if fix.relieves == "kernels" and job.has_few_kernels:
                share = percent(job.kernel_share or 0)
                raise Unfit(f"It shortens kernels, which take {share} of a step.")
            if self.trials.pace.is_late and (larger := self._lost_within(fix, base)):
                raise Unfit(f"Time was short, and it gained too little as part of {larger.label}.")
            self.trials.patch(base.plus({fix.id: value}))
        except Unfit as obstacle:
            if fix in self.allowed:
                self.obstacles[fix.id] = str(obstacle)
            return {}
        return {fix.id: value}

    def look(self) -> None:
        if self._looked == self.best:
            return
        last, self._looked = self.runs[self.best][-1], self.best
        if profile := self.trials.profile(self.best, last, self.rate(self.best)):
            self.profile, self.profiled = profile, self.best

    def _bundle(self, *, slow_start: bool) -> dict[str, int]:
        """Some gains only come together: a faster step needs a faster loader, and the reverse."""
        job = self.standing
        likely = [fix.id for fix in self.allowed if fix.likely(job.facts)]
        alone = (each for each in self.attempts if not (each.bundled or each.kept))
        lost = (e for e in alone if e.failed or (e.added.count and (e.gain or 0) < 1))
        failed = {id_ for each in lost for id_ in each.added.values} | self.parts.keys()
        ahead = replace(job, named={*job.named, *likely}, pending=())
        choice = self.best
        for fix in self.allowed:
            if fix.id not in failed and not fix.alone and (slow_start or not fix.slow_start):
                # With the host out of the way, the kernels count, however few they are now.
                share = None if fix.relieves == "kernels" else job.kernel_share
                standing = replace(ahead, kept=choice.values, kernel_share=share)
                choice = choice.plus(self.want(fix, standing, choice))
        new = dict(choice.items - self.best.items)
        if slow_start and not any(FIXES[id_].slow_start for id_ in new):
            return {}
        return {id_: new[id_] for id_ in choice.values if id_ in new}

    def _lost_within(self, fix: Fix, base: Choice) -> Fix | None:
        """A fix that includes it and changed little on `base`. That outweighs a prediction."""
        lost = (e for e in self.attempts if not (e.kept or e.failed) and (e.gain or 0) > _HARMFUL)
        added = (f for e in lost if e.choice == base.plus(e.added.values) for f in e.added.fixes)
        return next((each for each in added if each.includes == fix.id), None)

    def _is_worth_the_wait(self, change: dict[str, int]) -> bool:
        """What is planned, or else promises much, and has not lost in a trial."""
        if self.profile and change.keys() & self.profile.planned - self.tried:
            return True
        if predicted := self.profile and self.profile.predict(self.best.plus(change)):
            return predicted >= _WORTH_WAITING * self.rate(self.best)
        # A part of a gain that was lost in the noise would be lost in it too.
        is_faint = any(change.keys() <= each.values.keys() for each in self._hopeful)
        return not (self.best.items or is_faint) or not change.keys() <= self.tried

    def _spent(self) -> set[tuple[str, int]]:
        """A profile cannot show all that a fix gains, so each gets one trial, and more if named."""
        job, spent = self.standing, set()
        for each in (each for each in self.attempts if each.kept or not each.bundled):
            hidden = each.gaps and not each.failed and not job.has_gaps
            spent |= {
                i for i in each.added.items if not hidden or FIXES[i[0]].relieves != "kernels"
            }
        return {item for item in spent if item[0] not in job.named}

    def _candidates(self, spent: Collection[tuple[str, int]]) -> Iterator[dict[str, int]]:
        job = self.standing

        def wanted(id_: str) -> dict[str, int]:
            change = self.want(FIXES[id_], job, self.best) if FIXES[id_] in self.allowed else {}
            return {} if change.items() & spent else change

        for fix in self.allowed:
            if change := wanted(fix.id):
                change |= self._helpers(fix.needs, job, self.best)
                for id_ in fix.partners:  # Either may also fail, or lose what the other gains.
                    yield change | wanted(id_) if fix.id in FIXES[id_].partners else {}
                yield change
        # Gains that were each lost in the noise may show together.
        rest = {f.id for each in self._hopeful for f in each.fixes if not f.counted} - set(job.kept)
        yield dict.fromkeys(rest, 1) if len(rest) > 1 else {}

    def _helpers(self, ids: Collection[str], job: Standing, base: Choice) -> dict[str, int]:
        """For another fix's sake, and so as if a profile had named them."""
        allowed, job = [fix for fix in self.allowed if fix.id in ids], replace(job, named=ids)
        return dict(item for fix in allowed for item in self.want(fix, job, base).items())

    def _try(self, change: dict[str, int], *, bundled: bool = False) -> Attempt | None:
        choice = self.best.plus(change)
        if known := next((each for each in self.attempts if each.choice == choice), None):
            if not (known.failed and len(change) < len(known.added.items)):
                return None
            known.added, known.bundled = Choice().plus(change), bundled  # The rest has passed.
            return known
        job = self.standing
        attempt = Attempt(choice, Choice().plus(change), bundled=bundled, gaps=job.has_gaps)
        self.attempts.append(attempt)
        try:
            self.time(choice)
            self._support(attempt, job)
            attempt.predicted = self.profile.predict(attempt.choice) if self.profile else None
            self._take_turns(attempt)
            run = self.runs[attempt.choice][-1]
            # New workers may themselves be what it waits for.
            is_model = not any(FIXES[id_].relieves == "loader" for id_ in change)
            is_hungrier = run.supply and run.waiting > job.run.waiting + _HUNGRIER
            if is_model and is_hungrier and not attempt.kept:
                self._underfed = self.best
        except (RunFailed, Unfit) as failure:
            attempt.failed = True
            attempt.reason = f"It {failure}" if isinstance(failure, RunFailed) else str(failure)
        return attempt

    def _support(self, attempt: Attempt, before: Standing) -> None:
        """Raise a count that holds the attempt back, and then add what it is slow without."""

        def now() -> tuple[Standing, bool]:
            run, share = self.runs[attempt.choice][-1], before.kernel_share
            share = share and share * run.rate / before.run.rate
            job = replace(before, run=run, named=(), kernel_share=share)
            return job, run.rate >= LEAST_GAIN * before.run.rate

        for fix in [fix for fix in self.allowed if fix.counted] * _RAISES:
            job, gains = now()
            hungrier = job.run.waiting > before.run.waiting + _HUNGRIER and not gains
            wanted = fix in attempt.added.fixes or hungrier
            change = self.want(fix, job, attempt.choice) if wanted else {}
            are_few = change.get(fix.id, 0) < _MANY_MORE * job.workers
            if gains and are_few and self.trials.pace.is_late:
                break  # The next profile shows whether they are needed.
            if not self._improve(attempt, change):
                break
        job, gains = now()
        fixes = attempt.added.fixes
        partners = {p for fix in fixes for p in fix.partners if fix.id not in FIXES[p].partners}
        if not gains:
            self._improve(attempt, self._helpers(partners, job, attempt.choice))

    def _improve(self, attempt: Attempt, change: dict[str, int]) -> bool:
        """One run decides this; the outcome must still beat the best in turns."""
        choice = attempt.choice.plus(change)
        try:
            better = bool(change) and self.time(choice).rate >= LEAST_GAIN * self.rate(
                attempt.choice
            )
        except RunFailed:
            return False
        if better:
            attempt.choice, attempt.added = choice, attempt.added.plus(change)
        return better

    def _take_turns(self, attempt: Attempt) -> None:
        choice, best = attempt.choice, self.best
        old, new = [self.runs[best][-1].rate], [self.runs[choice][-1].rate]
        # Hosts drift, so a run is given up only against one made just before or after it; and
        # one run does not outweigh the profile's plan.
        adjacent = self._order[-2:] == [best, choice]
        least = 2 if self.profile and attempt.added.values.keys() & self.profile.planned else 1
        while True:
            gain, is_late = find_gain(old, new, warm=bool(best.items)), self.trials.pace.is_late
            attempt.gain = gain.expected
            doubtful = gain.expected < _HOPELESS
            if adjacent and len(new) >= least and len(self.runs[best]) > 1:
                noise = min(1 + gain.noise * (len(new) > 1), _WORTH_WAITING)
                # To keep a compiler costs a profile, a run with validation and a slow rehearsal.
                bar = _WORTH_WAITING if is_late and attempt.added.starts_slowly else PROMISING
                doubtful = gain.expected < max(bar, noise)
            turns = _LATE_TURNS if is_late else _TURNS
            is_spent = len(old) > 1 if self._is_hurried else len(new) >= turns
            if gain.is_clear or doubtful or is_spent:
                break
            if len(old) > len(new):
                new.append(self.time(choice).rate)
            else:
                old.append(self._time_best().rate)
            adjacent = True
        attempt.kept, attempt.reason = gain.is_clear, gain.describe(len(old) + len(new))
        if attempt.kept:
            self.keep(choice)

    def time(self, choice: Choice) -> Report:
        self._order.append(choice)
        run = self.trials.time(choice)
        self.runs[choice].append(run)
        return run

    def _time_best(self) -> Report:
        try:
            return self.time(self.best)
        except RunFailed as failure:
            raise Unsteady(f"A configuration that had run before {failure}") from failure


class Unsteady(Exception):
    """Nothing can be measured against a job that fails now and then."""
