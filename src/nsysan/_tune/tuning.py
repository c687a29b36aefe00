"""Tune one program from start to end."""

import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nsysan._base.errors import NsysanError, ProgramError
from nsysan._base.redact import Redactor
from nsysan._capture.launch import Launcher, Permissions
from nsysan._capture.names import Outputs, with_ending
from nsysan._capture.programs import Program
from nsysan._model.events import Notice
from nsysan._results.tuning import Tuning
from nsysan._tune import outcome
from nsysan._tune.runs import Runner, ending_as_interrupt
from nsysan._tune.search import Search, Unsteady
from nsysan._tune.switches import changes_numerics, make_draft
from nsysan._tune.trials import OutOfBudget, Trials


def tune(
    program: Program,
    outputs: Outputs,
    *,
    allowed: frozenset[str],
    permissions: Permissions,
    budget_s: float,
    nsys: str | None,
    say: Callable[[str], None],
) -> tuple[Tuning, Path]:
    """The result, and the stem of its files."""
    began, stopped, redactor = time.monotonic(), None, Redactor.of_job(program.command)
    with Launcher(permissions) as launcher:
        trials = Trials(Runner(program.command, launcher), budget_s, nsys, say)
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
        shown = redactor.source(text := diff.decode(errors="replace"))
        (written := launcher.folder / "patch").write_bytes(diff)
        if shown != text:  # It has to apply, so it keeps the secret.
            written.chmod(0o600)
        stem = outputs.place(outputs.folder / program.name, {".patch": written} if diff else {})
    patch = with_ending(stem, ".patch")
    assert launcher.isolation
    current = search.profile if search.profiled == search.best else None
    tried = {fix for attempt in search.attempts for fix in attempt.fixes}
    result = Tuning(
        command=shlex.join(redactor.command(program.command)),
        isolation=launcher.isolation,
        device=search.runs[search.best][-1].device,
        summary=outcome.summary(search, stopped),
        rungs=outcome.rungs(search),
        changes=[replace(each, text=redactor.secrets(each.text)) for each in draft.changes],
        patch=str(patch) if diff else None,
        diff=shown,
        check=trials.check.describe(numerics=changes_numerics(tried)),
        untried=untried,
        remaining=current.diagnosis.findings if current else [],
        stopped=stopped,
        runs=trials.count,
        seconds=time.monotonic() - began,
        warnings=outcome.warnings(search, trials, patch, root),
    )
    return result, stem
