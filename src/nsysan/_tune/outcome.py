"""What the search found, as a result."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from nsysan._analysis.fixes.registry import FIXES, TUNABLE
from nsysan._base.units import figure
from nsysan._model.events import Notice
from nsysan._results.tuning import Rung, Untried
from nsysan._tune.choice import Choice
from nsysan._tune.rehearsal import RunRecord
from nsysan._tune.search import Attempt, Search
from nsysan._tune.trials import Trials

_STILL_WAITING = 0.1  # of the time


def rungs(search: Search) -> list[Rung]:
    return [_rung(search, attempt) for attempt in search.attempts]


def _rung(search: Search, attempt: Attempt) -> Rung:
    runs = [] if attempt.failed else search.runs[attempt.choice]
    rates = [run.rate for run in runs]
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
        max(filter(None, (run.peak_bytes for run in runs)), default=None),
        dict(_parts(search, attempt.added)) if attempt.kept else {},
    )


def _parts(search: Search, added: Choice) -> Iterator[tuple[str, float]]:
    """What each adds to the others, unless runs of one kind lie as far apart."""
    for id_, whole in search.parts.items():
        lean = whole.minus(id_)
        if id_ in added.values and search.runs[whole] and search.runs[lean]:
            gain = search.rate(whole) / search.rate(lean)
            if gain > search.spread(whole, lean):
                yield id_, gain


def one_time_cost(search: Search) -> tuple[float | None, int | None]:
    """The seconds that the kept fixes add to a cold start, and the steps that win them back."""
    best, slow = search.best, {fix for fix in search.best.fixes if fix.slow_start}
    if not best.items or search.rate(best) <= search.rate(Choice()):
        return None, None
    # The first run with a compiler may have filled the cache for this choice.
    alike = [runs for each, runs in search.runs.items() if slow and slow <= {*each.fixes}]
    cold = [runs[0].start_up_s for runs in alike if runs]
    after = max(cold, default=min(run.start_up_s for run in search.runs[best]))
    added = max(after - min(run.start_up_s for run in search.runs[Choice()]), 0)
    return added, round(added / (1 / search.rate(Choice()) - 1 / search.rate(best)))


def summary(search: Search, stopped: str | None) -> str:
    kept = [attempt for attempt in search.attempts if attempt.kept]
    start, end = search.rate(kept[0].choice), search.rate(search.best)
    if len(kept) > 1:
        fixes = search.best.title(", ")
        speeds = f"{figure(start)} → {figure(end)} steps/s"
        if made := search.trials.facts.yields:
            speeds += f" ({figure(start * made[0])} → {figure(end * made[0])} {made[1]}/s)"
        said = f"{end / start:.2f}× as fast: {speeds}, with {fixes}."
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
    for fix in search.allowed:
        # A count's obstacle may be that of a trial which was not kept.
        if fix.counted and search.obstacles.pop(fix.id, ""):
            search.want(fix, job, choice)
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
    idle = ", ".join(record.idle_gradients()) if record else ""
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
        "idle_gradients": idle
        and f"At {idle} a model in eval mode ran with gradients on, and no backward pass followed. "
        "Unless an option needs them, `with torch.no_grad():` there saves time and memory.",
        "patch_folder": root != Path.cwd().resolve()
        and f"The patch edits files outside this folder: {shlex.join(map(str, apply))}",
    }
    found = [*trials.warnings, *(fix.warning(last.facts) for fix in search.best.fixes)]
    found += [Notice(id_, message) for id_, message in messages.items() if message]
    return list(filter(None, found))
