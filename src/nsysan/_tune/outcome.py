"""What the search found, as a result."""

import shlex
from pathlib import Path

from nsysan._base.units import figure
from nsysan._model.events import Notice
from nsysan._results.tuning import Rung, Untried
from nsysan._tune.search import PERSISTENT, WORKERS, Attempt, Search
from nsysan._tune.switches import SWITCHES, ordered, title
from nsysan._tune.trials import Trials


def rungs(search: Search) -> list[Rung]:
    return [_rung(search, attempt) for attempt in search.attempts]


def _rung(search: Search, attempt: Attempt) -> Rung:
    rates = [] if attempt.failed else [run.rate for run in search.runs[attempt.choice]]
    return Rung(
        ordered(attempt.fixes),
        title(attempt.fixes, attempt.choice.workers) or "as it is",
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
        fixes = (
            title(search.best.fixes, search.best.workers)
            .replace(", non-", " non-")
            .replace(" + ", ", ")
        )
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


def untried(search: Search, allowed: frozenset[str]) -> list[Untried]:
    tried = {fix for attempt in search.attempts for fix in attempt.fixes}
    reasons = {fix: why for fix, why in search.obstacles.items() if fix not in tried}
    profile = search.profile
    if WORKERS in search.obstacles and search.runs[search.best][-1].waiting > 0.1:
        reasons[WORKERS] = search.obstacles[WORKERS]
    found = [Untried(fix, reasons[fix], None) for fix in ordered(reasons)]
    if profile is None:
        return found
    opportunities = {each.id: each for each in profile.diagnosis.opportunities}
    numeric = (fix for fix in profile.named & SWITCHES.keys() if SWITCHES[fix].permit)
    added = set(search.best.fixes)
    for fix in dict.fromkeys([*opportunities, *ordered(numeric)]):
        permit = SWITCHES[fix].permit if fix in SWITCHES else None
        if permit is None:
            reason = f"tune cannot make this edit. {opportunities[fix].advice.text}"
        elif permit not in allowed:
            reason = f"It changes numerics: give --allow {permit}."
        else:
            continue
        added.add(fix)
        found.append(Untried(fix, reason, profile.predict(added, search.best.workers)))
    return found


def warnings(search: Search, trials: Trials, patch: Path, root: Path) -> list[Notice]:
    found, fixes, last = list(trials.warnings), search.best.fixes, search.runs[search.best][-1]

    def warn(condition: object, id_: str, message: str) -> None:
        if condition:
            found.append(Notice(id_, message))

    warn(not last.cuda, "no_gpu", "The job used no GPU, so it was timed but not profiled.")
    warn(
        last.short,
        "too_few_steps",
        f"The program ended early, so only {last.steps} steps were timed, and a loader's queue may "
        "flatter them. Give it arguments that make it run longer.",
    )
    warn(
        not trials.check.is_repeatable,
        "not_repeatable",
        "Untouched runs with one seed differ in their batches or losses, so the check of the work "
        "is weak. The program may seed itself from the clock.",
    )
    warn(
        WORKERS in fixes and last.loader and last.loader.random,
        "random_stream",
        "The samples draw random numbers, and each worker has a stream of its own: with one seed, "
        "the augmentations will be others than before. Trials seeded each batch to compare them.",
    )
    warn(
        PERSISTENT in fixes,
        "shuffle_order",
        "With persistent workers, one seed shuffles later epochs into another order than before.",
    )
    warn(
        "cuda_graph" in fixes,
        "graph_outputs",
        "A CUDA graph overwrites the model's outputs at its next call. Clone those that you keep.",
    )
    warn(
        root != Path.cwd().resolve(),
        "patch_folder",
        "The patch edits files outside this folder. Apply it with: "
        + shlex.join(["git", "-C", str(root), "apply", str(patch.resolve())]),
    )
    return found
