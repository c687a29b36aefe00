"""Tune one program from start to end."""

import itertools
import os
import shlex
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from nsysan._base.errors import NsysanError, ProgramError
from nsysan._base.files import atomic
from nsysan._model.events import Notice
from nsysan._results.tuning import Tuning
from nsysan._tune import outcome
from nsysan._tune.runs import Runner, ending_as_interrupt
from nsysan._tune.search import Search, Unsteady
from nsysan._tune.switches import changes_numerics, make_draft
from nsysan._tune.trials import OutOfBudget, Trials

PATCH, PAGE = ".patch", ".tune.html"


def choose_stem(folder: Path, name: str, *, force: bool) -> Path:
    """`name`, or `name-2` and so on. A folder that cannot be written is refused before any run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise NsysanError(
            f"Cannot write in {folder}: {error.strerror}. Choose another folder with -o."
        ) from error
    names = (name if number == 1 else f"{name}-{number}" for number in itertools.count(1))
    return next(
        folder / each
        for each in names
        if force or not any(os.path.lexists(folder / (each + end)) for end in (PATCH, PAGE))
    )


def tune(
    command: list[str],
    patch: Path,
    *,
    allowed: frozenset[str],
    budget_s: float,
    nsys: str | None,
    say: Callable[[str], None],
) -> Tuning:
    began, stopped = time.monotonic(), None
    with tempfile.TemporaryDirectory(prefix="nsysan-", ignore_cleanup_errors=True) as folder:
        trials = Trials(Runner(command, Path(folder)), budget_s, nsys, say)
        search = Search(trials, allowed)
        try:
            with ending_as_interrupt():
                search.run()
        except OutOfBudget:
            stopped = "budget"
        except KeyboardInterrupt:
            stopped = "interrupted"
        except Unsteady as failure:
            stopped = "failed"
            trials.warnings.append(Notice("unsteady_job", str(failure)))
        if not search.attempts and stopped == "budget":
            raise NsysanError("The budget ran out before the job was timed. Raise --budget.")
        if not search.attempts:
            raise ProgramError("Interrupted before the job was timed.")
        untried = outcome.untried(search, allowed)
    draft = make_draft(trials.job, search.best)
    diff, root = draft.diff()
    if diff:
        with atomic(patch) as target:
            target.write_bytes(diff)
    else:
        patch.unlink(missing_ok=True)  # an earlier one, which --force gave up
    current = search.profile if search.profiled == search.best else None
    tried = {fix for attempt in search.attempts for fix in attempt.fixes}
    return Tuning(
        command=shlex.join(command),
        device=search.runs[search.best][-1].device,
        summary=outcome.summary(search, stopped),
        rungs=outcome.rungs(search),
        changes=draft.changes,
        patch=str(patch) if diff else None,
        diff=diff.decode(errors="replace"),
        check=trials.check.describe(numerics=changes_numerics(tried)),
        untried=untried,
        remaining=current.diagnosis.findings if current else [],
        stopped=stopped,
        runs=trials.count,
        seconds=time.monotonic() - began,
        warnings=outcome.warnings(search, trials, patch, root),
    )
