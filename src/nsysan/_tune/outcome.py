"""What the search found, as a result."""

import shlex
from pathlib import Path

from nsysan._analysis.fixes.registry import FIXES, TUNABLE
from nsysan._base.units import figure
from nsysan._model.events import Notice
from nsysan._results.tuning import Rung, Untried
from nsysan._tune.rehearsal import RunRecord
from nsysan._tune.search import Attempt, Search
from nsysan._tune.trials import Trials

_STILL_WAITING = 0.1  # of the time


def rungs(search: Search) -> list[Rung]:
    return [_rung(search, attempt) for attempt in search.attempts]


def _rung(search: Search, attempt: Attempt) -> Rung:
    rates = [] if attempt.failed else [run.rate for run in search.runs[attempt.choice]]
    return Rung(
        list(attempt.added.values),
        attempt.added.title(),
        search.rate(attempt.choice) if rates else None,
        min(rates, default=None),
        max(rates, default=None),
        attempt.predicted,
        attempt.kept,
        attempt.reason,
        len(rates),
        None if attempt.failed else attempt.gain,
    )


def summary(search: Search, stopped: str | None) -> str:
    kept = [attempt for attempt in search.attempts if attempt.kept]
    start, end = search.rate(kept[0].choice), search.rate(search.best)
    if len(kept) > 1:
        fixes = search.best.title(", ")
        said = f"{end / start:.2f}× as fast: {figure(start)} → {figure(end)} steps/s, with {fixes}."
    elif len(search.attempts) > 1:
        said = f"Nothing is kept: no fix was shown to beat {figure(start)} steps/s."
    else:
        said = f"Nothing was tried: the job runs at {figure(start)} steps/s."
    endings = {
        "budget": " The budget ran out before the search ended.",
        "interrupted": " The search was interrupted.",
        "failed": " The search ended early, as the job failed.",
    }
    return said + endings.get(stopped or "", "")


def untried(search: Search) -> list[Untried]:
    job, profile, choice = search.standing, search.profile, search.best
    found = [
        Untried(fix.id, search.obstacles[fix.id], None)
        for fix in search.allowed
        if fix.id in search.obstacles
        and (fix.id not in search.tried or (fix.counted and job.run.waiting > _STILL_WAITING))
    ]
    offered = {each.id: each for each in profile.diagnosis.opportunities} if profile else {}
    for fix in (fix for fix in FIXES.values() if fix.numerics and fix not in search.allowed):
        reason = f"It changes numerics: give --allow {fix.permit}."
        if profile and fix.id in offered:
            if fix.id not in TUNABLE:
                reason = f"tune cannot make this edit. {offered[fix.id].advice.text}"
            choice = choice.plus({fix.id: 1})
            found.append(Untried(fix.id, reason, profile.predict(choice)))
        elif not fix.edit and search.want(fix, job, search.best):
            found.append(Untried(fix.id, reason, None))
    return found


def warnings(
    search: Search, trials: Trials, record: RunRecord | None, patch: Path, root: Path
) -> list[Notice]:
    last, apply = search.runs[search.best][-1], ["git", "-C", root, "apply", patch.resolve()]
    ending = record.ending if record else "was interrupted."
    messages = {
        "no_gpu": not last.facts.cuda and "The job used no GPU, so it was timed but not profiled.",
        "too_few_steps": last.short
        and f"The program ended early, so only {last.steps} steps were timed, and a loader's queue "
        "may flatter them. Give it arguments that make it run longer.",
        "not_repeatable": not trials.check.is_repeatable
        and "Untouched runs with one seed differ in their batches or losses, so those were not "
        "compared. The program may seed itself from the clock.",
        "not_rehearsed": bool(search.best.items and ending)
        and f"The fixes were not checked to the end. With its loops cut short, the job {ending}",
        "patch_folder": root != Path.cwd().resolve()
        and f"The patch edits files outside this folder: {shlex.join(map(str, apply))}",
    }
    found = [*trials.warnings, *(fix.warning(last.facts) for fix in search.best.fixes)]
    found += [Notice(id_, message) for id_, message in messages.items() if message]
    return list(filter(None, found))
