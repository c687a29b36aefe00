"""Drop what adds nothing, slows the rest of the program, or changes it."""

from contextlib import suppress
from dataclasses import replace

from nsysan._analysis.fixes.fix import Fix, Unfit
from nsysan._tune.choice import Choice
from nsysan._tune.judge import PROMISING
from nsysan._tune.pace import OutOfBudget
from nsysan._tune.runs import RunFailed
from nsysan._tune.search import Attempt, Search, Unsteady
from nsysan._tune.trials import PAUSES_S

_NEEDED = 1.1  # One run is enough to show so much.
_LONG = 0.1  # of the steps' time


def climb(search: Search) -> float | None:
    """Returns the gain with validation, if that was measured."""
    search.begin()
    if not search.standing.has_gaps:  # Under a compiler each of these runs would compile anew.
        _trim(search)
    search.go_on()
    whole_gain, compiles = _count_pauses(search), search.best.starts_slowly
    _trim(search)
    search.look()
    return whole_gain if search.best.starts_slowly == compiles else None


def _trim(search: Search) -> None:
    """Run without each fix that came in a bundle, while there is time."""
    bundled = {fix for each in _kept(search) if each.bundled for fix in each.added.fixes}
    bundled = {fix for fix in bundled if fix.id not in search.parts}
    # Each against the fastest, so that small losses cannot add up.
    fastest = search.rate(search.best)
    for fix in sorted(search.best.fixes, key=lambda fix: fix.slow_start or fix.may_lose)[::-1]:
        if fix not in bundled or _is_vouched_for(search, fix) or len(search.best.items) == 1:
            continue
        whole, lean = search.best, search.best.minus(fix.id)
        if search.trials.pace.is_late and not (fix.slow_start and search.runs[lean]):
            continue
        with suppress(RunFailed, Unfit):
            while len(runs := search.runs[lean]) < 2 and (
                not runs or fastest / search.rate(lean) < _NEEDED
            ):
                search.time(lean)
            is_idle = fastest / search.rate(lean) < PROMISING
            if is_idle and _drift_may_decide(search, whole, lean):
                return  # No later run would compare with the earlier ones either.
            search.parts[fix.id], gain = whole, search.rate(whole) / search.rate(lean)
            if is_idle:
                fastest = max(fastest, search.rate(lean))
                _as_one_rung(search, lean)
                reason = f"It adds nothing to the others: {gain - 1:+.1%}."
                added = Choice().plus({fix.id: whole.values[fix.id]})
                search.attempts.append(Attempt(whole, added, reason=reason, gain=gain))


def _drift_may_decide(search: Search, whole: Choice, lean: Choice) -> bool:
    """Runs of one choice lie far apart, and the fix gains in some pair of runs."""
    most_gain = max(search.rates(whole)) / min(search.rates(lean))
    return search.spread(whole, lean) > _NEEDED and most_gain >= PROMISING


def _count_pauses(search: Search) -> float | None:
    """The gain with validation and sampling, where a compiler may slow them or they take long."""
    trials, kept, run = search.trials, _kept(search), search.runs[search.best][-1]
    at = next((n for n, e in enumerate(kept) if e.added.starts_slowly), None)
    if at is None and len(kept) > 1 and sum(s for _, s in run.pauses) > _LONG * run.seconds:
        at = 1
    if at is None or not trials.facts.trains or "evaluates" not in trials.facts.uses:
        return None

    def pauses(choice: Choice, count: int, steps: int = 0) -> list[tuple[int, float]]:
        seen = max((each.pauses for each in search.runs[choice]), key=len)
        is_far = steps / search.rate(choice) > PAUSES_S
        return seen if len(seen) >= count or is_far else trials.pauses(choice, count)

    try:  # The first pass of a compiled model compiles.
        after = pauses(search.best, 2)
        before = pauses(Choice(), 1, after[0][0]) if len(after) > 1 else []
    except RunFailed:
        return None  # The rehearsal finds the fix that is to blame.
    if not before:
        return None
    steps = after[1][0] - after[0][0]

    def period(choice: Choice, pause_s: float) -> float:
        return steps / search.rate(choice) + pause_s

    if period(search.best, after[1][1]) >= period(kept[at - 1].choice, before[0][1]):
        took = f"{after[1][1]:.2g} s in place of {before[0][1]:.2g} s"
        _drop(search, at, f"Its validation or sampling, every {steps} steps, takes {took}.")
        return _count_pauses(search)
    return period(Choice(), before[0][1]) / period(search.best, after[1][1])


def rehearse(search: Search) -> None:
    """Drop the first rung that changes the whole program, and try the other fixes again."""
    fault = search.trials.rehearse
    while search.best.items and fault(search.best):
        kept = _kept(search)
        at = next(n for n, each in enumerate(kept) if n and fault(each.choice))
        _drop(search, at, f"It fails when run to the end. {fault(kept[at].choice)}")
        with suppress(OutOfBudget, Unsteady):
            innocent = _innocent(search, kept[at].added.values)
            for change in [innocent, *(each.added.values for each in kept[at + 1 :])]:
                search.try_together(change)


def _innocent(search: Search, change: dict[str, int]) -> dict[str, int]:
    """As many of these as pass the rehearsal together, found by halves."""
    passed: dict[str, int] = {}
    todo = [list(change.items())]
    while todo:
        items = todo.pop()
        if not (fault := search.trials.rehearse(choice := search.best.plus(passed | dict(items)))):
            passed |= dict(items)
        elif len(items) > 1:
            todo += [items[len(items) // 2 :], items[: len(items) // 2]]
        elif search.trials.reroute(choice, id_ := items[0][0]):
            search.forget(id_)
            todo.append(items)
        elif len(change) > 1:
            reason, added = f"It fails when run to the end. {fault}", Choice().plus(dict(items))
            search.attempts.append(Attempt(choice, added, reason=reason, failed=True))
    return passed


def _kept(search: Search) -> list[Attempt]:
    return [each for each in search.attempts if each.kept]


def _is_vouched_for(search: Search, fix: Fix) -> bool:
    """By the first profile's plan; or by its advice, where a trial would compile anew."""
    profile, fixes = search.first_profile, search.best.fixes
    if any(fix.id in each.needs for each in fixes):
        return True
    if profile and profile.planned & {fix.id, *fix.replaces}:
        return True
    compiles = search.best.minus(fix.id).starts_slowly
    return bool(profile and compiles and fix.changes_graphs and fix.id in profile.named)


def _as_one_rung(search: Search, choice: Choice) -> None:
    """The kept rungs were timed with a fix that has now gone."""
    first, *_, last = _kept(search)
    gain = search.rate(choice) / search.rate(first.choice)
    reason = f"{gain - 1:+.1%}, without the fixes that add nothing."
    rung = replace(last, choice=choice, added=choice, gain=gain, reason=reason, bundled=True)
    rung.predicted = search.first_profile.predict(choice) if search.first_profile else None
    search.attempts = [first, rung, *(each for each in search.attempts if not each.kept)]
    search.keep(choice)


def _drop(search: Search, at: int, reason: str) -> None:
    """A kept rung, and with it those above."""
    kept = _kept(search)
    kept[at].kept, kept[at].reason = False, reason
    search.attempts = [each for each in search.attempts if each not in kept[at + 1 :]]
    search.keep(kept[at - 1].choice)
