"""Run the job with a choice of fixes: for how many steps, within what time, and how often."""

import math
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from loky import cpu_count

from nsysan._analysis.fixes.fix import Unfit
from nsysan._base import memory
from nsysan._base.errors import NsysanError, ProgramError
from nsysan._base.progress import stage
from nsysan._base.units import figure, percent
from nsysan._capture.hook.facts import Facts
from nsysan._capture.hook.messages import Order, Report
from nsysan._capture.tool import last_words
from nsysan._model.events import Notice
from nsysan._tune.choice import Choice
from nsysan._tune.judge import WorkCheck
from nsysan._tune.pace import OutOfBudget, Pace
from nsysan._tune.patch import Guess, Patch
from nsysan._tune.profiles import Profile, recorded
from nsysan._tune.rehearsal import RunRecord
from nsysan._tune.runs import RunFailed, Runner, TimedOut
from nsysan._tune.source import Sources

MOST_RUNS = 50
_FIRST_S, _LATER_S, _WARMUP_S = 2.5, 1.5, 0.5  # the least that is timed, and skipped
PAUSES_S = 15
# Of the GPU's memory, with batches of one shape and of many.
_MOST_MEMORY = {True: 0.6, False: 0.25}
_OWN_LOOP_BATCHES, _LIBRARY_BATCHES = 64, 4  # of an epoch; a loop that was cut may call next()
_TWICE = '"$@" && touch "$NSYSAN_RUN/again" && "$@"'
_LEAST_STEPS, _MOST_WARMUP = 5, 100
_MOST_STANDBYS, _STANDBYS_MEMORY = 8, 1 / 3  # of what is free
_PAIR_MEMORY = 0.4  # of the GPU, for two rehearsals at once
_PATIENCE, _SLACK_S, _COMPILE_S = 4, 60, 900


class Trials:
    facts: Facts

    def __init__(
        self,
        runner: Runner,
        command: list[str],
        budget_s: float,
        nsys: str | None,
        say: Callable[[str], None],
    ) -> None:
        self._runner, self._nsys, self._say = runner, nsys, say
        self.pace = Pace(budget_s)
        self._window = self._base = Order(command=command)
        self.sources = Sources()
        self._right: set[Guess] = set()
        self._wrong: set[Guess] = set()
        self._untouched: list[Report] = []
        self._undropped: dict[Choice, Report] = {}
        self._records: dict[tuple[Choice, int], RunRecord] = {}
        self._pauses: dict[tuple[Choice, int], list[tuple[int, float]]] = {}
        self._profiled: set[Choice] = set()
        self._peaks: dict[Choice, int] = {}  # of the GPU's memory
        #: The search's best so far, and the choice that is held against it.
        self.best = self._rival = Choice()
        self.count = 0
        self.warnings: list[Notice] = []

    @property
    def check(self) -> WorkCheck:
        return WorkCheck(self._untouched)

    @property
    def traced(self) -> list[str]:
        """The files that hold the loop."""
        loader = self.facts.loader
        lines = [*self.facts.updates, loader.iterated_at if loader else None]
        return sorted({line.path for line in lines if line})

    def begin(self) -> Report:
        """Learn the facts of the untouched job, which also warms the caches, and then time it."""
        try:
            first = self._look(None)
            self._base = replace(self._base, trains=first.facts.trains)
            if not first.facts.trains:
                first = self._look(False)
            self._untouched.append(first)
            self.facts, standbys = first.facts, self._runner.standbys
            standbys.room, self.pace.compiles = self._room(first), first.facts.compiled
            standbys.patience_s = 2 * self.pace.untouched_s + _SLACK_S
            warmup = min(max(Order.warmup, round(_WARMUP_S * first.rate)), _MOST_WARMUP)
            self._window = replace(self._base, warmup=warmup, steps=_LEAST_STEPS, seconds=_FIRST_S)
            report = self._run("as it is", self._window, math.inf)
        except RunFailed as failure:
            raise _cannot_tune(failure) from failure
        self._untouched.append(report)
        emptied = list(dict.fromkeys(first.facts.cache_emptied + report.facts.cache_emptied))
        self.facts = replace(first.facts, loader=report.facts.loader, cache_emptied=emptied)
        self.facts.losses_repeat = self.check.losses_repeat
        # Steps may differ in size, so all runs time the same ones, unless those take too little.
        self._window = replace(self._window, steps=report.steps, seconds=_LATER_S)
        return report

    def _look(self, trains: bool | None) -> Report:
        order = replace(self._base, finds_lines=True, steps=2, trains=trains)
        return self._run(
            "first look" if trains is None else "a look at its outputs", order, math.inf
        )

    def _room(self, first: Report) -> int:
        """For standbys. Ranks wait for each other, and a compiler has to fill the shared caches."""
        facts = first.facts
        if not (facts.cuda and self._runner.is_sealed) or facts.ranks > 1 or facts.compiled:
            return 0
        fit = int(_STANDBYS_MEMORY * memory.available() / (first.host_bytes or math.inf))
        return min(_MOST_STANDBYS, int(cpu_count()) // 2, fit)

    def _likely(self) -> Iterator[Order]:
        """The runs that follow if the rival is kept, or it is not."""
        both = dict.fromkeys([self._rival, self.best])
        with suppress(Unfit):
            yield from (timings := [self.patch(each).order(self._window) for each in both])
            unseen = (each for each in both if each not in self._profiled and self.facts.cuda)
            yield from (self._profiling(each, self._untouched[-1]) for each in unseen)
            yield from self._rehearsals(both)
            yield from timings

    def _rehearsals(self, choices: Iterable[Choice]) -> Iterator[Order]:
        if fixed := [each for each in choices if each.items]:
            due = (each for each in (*fixed, Choice()) if (each, 1) not in self._records)
            yield from map(self._rehearsal, due)

    def patch(self, choice: Choice) -> Patch:
        return Patch(self.facts, self.sources, choice, self._wrong)

    def time(self, choice: Choice) -> Report:
        """Raises RunFailed if the run fails, or does other work than the untouched job."""
        patch = self.patch(choice)
        guesses = patch.guesses - self._right
        self._rival = self._rival if choice == self.best else choice
        self.pace.compiles |= choice.starts_slowly
        if any(fix.slow_start or fix.loads_first for fix in choice.fixes):
            self._runner.standbys.room = 0
        try:
            report = self._run(choice.title(), patch.order(self._window), self._patience(choice))
            self._judge(report, choice, patch.loader_settings if guesses else {})
        except RunFailed as failure:
            # Of several fixes, the search has to find the one that is to blame.
            if len({fix for fix, _ in guesses}) != 1 or isinstance(failure, TimedOut):
                raise
            self._wrong |= guesses  # It takes its next route.
            try:
                return self.time(choice)
            except (RunFailed, Unfit):
                self._wrong -= guesses
                raise failure from None
        self._right |= guesses
        self._peaks[choice] = report.peak_bytes or 0
        return report

    def pauses(self, choice: Choice, count: int) -> list[tuple[int, float]]:
        """Its first passes of validation or sampling, if they come soon."""
        if (choice, count) not in self._pauses:
            order = self.patch(choice).order(replace(self._window, pauses=count, seconds=PAUSES_S))
            label = f"{choice.title()}, with its validation"
            self._pauses[choice, count] = self._run(label, order, self._patience(choice)).pauses
        return self._pauses[choice, count]

    def profile(self, choice: Choice, timed: Report, steps_per_s: float) -> Profile | None:
        """None if there is nothing to profile, or it fails: the search then goes by its timings."""
        if not self.facts.cuda:
            return None
        began, limit_s = self._start(), 2 * self._patience(choice)
        order, folder = self._profiling(choice, timed), self._runner.folder / f"run-{self.count}"
        self._profiled.add(choice)
        self._runner.standbys.expect(order, self._rehearsals([choice]))
        try:
            with stage(f"Run {self.count}: profiling"):
                self._runner.complete(order, limit_s, folder, self.pace.deadline)
                trace = min([*folder.glob("*.sqlite"), *folder.glob("*.json*")])
                profile = Profile(trace, choice, steps_per_s)
        except (RunFailed, NsysanError, ValueError) as failure:
            self.pace.heed_budget()
            message = f"A profile failed, so predictions are missing: it {failure}"
            self.warnings.append(Notice("no_profile", message))
            return None
        self.pace.profile_s = time.monotonic() - began
        self._tell("profile", profile.diagnosis.verdict, began)
        return profile

    def _profiling(self, choice: Choice, timed: Report) -> Order:
        return recorded(self.patch(choice).order(self._base), self._nsys, timed)

    def rehearse(self, choice: Choice) -> str | None:
        """How the whole program differs with it, beyond what two untouched runs do."""
        peaks = [self._untouched[0].peak_bytes or 0, self._peaks.get(choice, math.inf)]
        both_fit = sum(peaks) <= _PAIR_MEMORY * self.facts.memory_bytes  # Neither is timed.
        untouched = self.record(Choice(), beside=choice if both_fit else None)
        faults = self.record(choice).faults(untouched)
        unsteady = self.record(Choice(), 2).faults(untouched) if faults.keys() - {"end"} else {}
        return next((fault for aspect, fault in faults.items() if aspect not in unsteady), None)

    def reroute(self, choice: Choice, fix: str) -> bool:
        """Have the fix take its next route, if it took an option and has another."""
        guesses = {each for each in self.patch(choice).guesses if each[0] == fix}
        self._wrong |= guesses
        try:
            self.patch(choice)
        except Unfit:
            return False
        if guesses:
            self._records = {k: v for k, v in self._records.items() if fix not in k[0].values}
        return bool(guesses)

    def record(self, choice: Choice, number: int = 1, beside: Choice | None = None) -> RunRecord:
        """It may pass the budget, as no patch is written without it."""
        if (choice, number) not in self._records:
            self.sources.check()
            order, began = self._rehearsal(choice), time.monotonic()
            later = islice(self._rehearsals([] if choice.items else [self.best]), 1)
            self._runner.standbys.expect(order, later, self._rehearsal(beside) if beside else None)
            self.count, label = self.count + 1, f"{choice.title()}, to its end"
            with stage(f"Run {self.count}: {label}"):
                record = RunRecord(*self._runner.rehearse(order, 2 * self._patience(choice)))
            self._tell(label, "cut off" if record.ending else "done", began)
            self._records[choice, number] = record
        return self._records[choice, number]

    def _rehearsal(self, choice: Choice) -> Order:
        patch = self.patch(choice)
        batches = _OWN_LOOP_BATCHES if patch.cut_loops() else _LIBRARY_BATCHES
        traced = [] if choice.items else self.traced
        order = patch.order(replace(self._base, rehearsed=batches, traced=traced))
        order.no_dropout = self.facts.draws  # Not without need, as all is then compiled anew.
        order.awaits_optimizer = self.facts.trains and bool(self.facts.optimizers)
        # Most programs resume only when told to, and so would only repeat themselves.
        untouched = self._records.get((Choice(), 1))
        if untouched and untouched.resumed if choice.items else "resumes" in self.facts.uses:
            order.command = ["sh", "-c", _TWICE, "sh", *order.command]
        return order

    def most_workers(self) -> int:
        """Each worker needs a core, and shared memory for the batches that it holds."""
        loader, cores = self.facts.loader, max(int(cpu_count()) // self.facts.ranks, 1)
        if not loader or not loader.batch_bytes or not Path("/dev/shm").is_dir():
            return cores
        each = loader.batch_bytes * ((loader.prefetch_factor or 2) + 1) * self.facts.ranks
        return min(cores, int(0.8 * shutil.disk_usage("/dev/shm").free // each))

    def _judge(self, report: Report, choice: Choice, settings: dict[str, object]) -> None:
        loader, numerics = report.facts.loader, choice.changes_numerics
        if loader and any(getattr(loader, name) != value for name, value in settings.items()):
            raise RunFailed("did not get the setting.")
        if self.facts.loader and loader:  # A faster run may be the first to see two epochs.
            self.facts.loader.changes |= loader.changes
        if not choice.items:
            self._untouched.append(report)
            return
        check, losses = self.check, self._untouched[0].losses
        fault = check.fault(report, numerics=numerics)
        if fault and numerics and not check.fault(replace(report, losses=losses), numerics=True):
            fault = self._fault_without_dropout(choice, numerics=True)
        for fix in (fix for fix in choice.fixes if fix.is_exact and not fault):
            alone = Choice().plus({fix.id: 1})
            is_wide = not self.facts.autocast and all(each.float32 for each in self.facts.models)
            fault = self._fault_without_dropout(alone, numerics=not is_wide)
        if fault:
            raise RunFailed(f"failed the check of its work. {fault}")
        if report.peak_bytes and any(fix.takes_memory for fix in choice.fixes):
            share = report.peak_bytes / self.facts.memory_bytes
            if share > _MOST_MEMORY[all(each.fixed_shapes for each in self.facts.models)]:
                raise RunFailed(f"takes {percent(share)} of the GPU's memory, which is too close.")

    def _fault_without_dropout(self, choice: Choice, *, numerics: bool) -> str | None:
        base, known = replace(self._base, no_dropout=True), self._undropped
        due = {e: self.patch(e).order(base) for e in (Choice(), choice) if e not in known}
        for each in [*due]:
            label, order = f"{each.title()}, without dropout", due.pop(each)
            known[each] = self._run(label, order, self._patience(each), *due.values())
        return WorkCheck([known[Choice()]]).fault(known[choice], numerics=numerics)

    def _run(self, label: str, order: Order, patience: float, *then: Order) -> Report:
        began = self._start()
        self._runner.standbys.expect(order, chain(then, self._likely()))
        try:
            with stage(f"Run {self.count}: {label}"):
                report = self._runner.time(order, patience, self.pace.deadline)
        except RunFailed as failure:
            if isinstance(failure, TimedOut) and (self._untouched or not failure.hindered):
                self.pace.heed_budget()
            self._tell(label, f"it {failure}" if self._untouched[1:] else "failed", began)
            self.sources.check()
            raise
        self.sources.read(report.facts.files)
        self.pace.note(time.monotonic() - began, is_trial=math.isfinite(patience))
        self._tell(label, f"{figure(report.rate)} steps/s" if order.seconds else "done", began)
        return report

    def _start(self) -> float:
        """Count a run, if there may be one more. Returns when it began."""
        self.sources.check()
        self.pace.heed_budget(for_a_run=True)
        if self.count >= MOST_RUNS:
            raise OutOfBudget
        self.count += 1
        return time.monotonic()

    def _patience(self, choice: Choice) -> float:
        queue_s = 6 * (choice.count or 0) / self._untouched[-1].rate
        compiles = choice.starts_slowly or self.facts.compiled
        return _PATIENCE * (self.pace.untouched_s + queue_s) + _SLACK_S + _COMPILE_S * compiles

    def _tell(self, label: str, outcome: str, began: float) -> None:
        self._say(f"{self.count:>3}. {label}: {outcome} ({time.monotonic() - began:.0f} s)")


def _cannot_tune(failure: RunFailed) -> NsysanError:
    if not failure.output:
        return NsysanError(f"The program {failure}")
    return ProgramError(f"The program {failure} Its last output:{last_words(failure.output, 8)}")
