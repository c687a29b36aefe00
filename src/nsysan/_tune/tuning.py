"""Tune one program from start to end."""

import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nsysan._analysis.fixes.fix import Fix
from nsysan._base.errors import NsysanError, ProgramError
from nsysan._base.redact import Redactor
from nsysan._capture.launch import Permissions, Sandbox
from nsysan._capture.names import Outputs, with_ending
from nsysan._capture.programs import Program
from nsysan._model.events import Notice
from nsysan._results.tuning import Tuning
from nsysan._tune import outcome
from nsysan._tune.choice import Choice
from nsysan._tune.runs import Runner, ending_as_interrupt
from nsysan._tune.search import Search, Unsteady
from nsysan._tune.trials import OutOfBudget, Trials

_REHEARSED = (
    " With its loops cut short, the program also ran to its end with and without the fixes."
)


def tune(
    program: Program,
    outputs: Outputs,
    allowed: list[Fix],
    permissions: Permissions,
    budget_s: float,
    nsys: str | None,
    say: Callable[[str], None],
) -> tuple[Tuning, Path, Path]:
    """The result, the stem of its files, and the folder in which its patch applies."""
    began, stopped, redactor = time.monotonic(), None, Redactor.of_job(program.command)
    with Sandbox(permissions) as sandbox:
        trials = Trials(Runner(sandbox), program.command, budget_s, nsys, say)
        search = Search(trials, allowed)
        try:
            with ending_as_interrupt():
                stopped = _climb(search, trials)
                search.rehearse()
        except KeyboardInterrupt:
            stopped = "interrupted"
        if not search.attempts and stopped == "budget":
            raise NsysanError("The budget ran out before the job was timed. Raise --budget.")
        if not search.attempts:
            raise ProgramError("Interrupted before the job was timed.")
        trials.sources.check()
        untried, kept = outcome.untried(search), trials.patch(search.best)
        diff, root = kept.diff()
        record = trials.record(Choice()) if search.best.items and stopped != "interrupted" else None
        unreached = record.unreached(trials.sources, trials.traced) if record else None
        shown = redactor.source(text := diff.decode(errors="replace"))
        (written := sandbox.folder / "patch").write_bytes(diff)
        if shown != text:  # It has to apply, so it keeps the secret.
            written.chmod(0o600)
        stem = outputs.place(outputs.folder / program.name, {".patch": written} if diff else {})
    patch = with_ending(stem, ".patch")
    assert sandbox.isolation
    current = search.profile if search.profiled == search.best else None
    numerics = any(attempt.choice.changes_numerics for attempt in search.attempts)
    result = Tuning(
        command=shlex.join(redactor.command(program.command)),
        isolation=sandbox.isolation,
        device=search.runs[search.best][-1].device,
        summary=outcome.summary(search, stopped),
        rungs=outcome.rungs(search),
        changes=[replace(each, text=redactor.secrets(each.text)) for each in kept.changes],
        arguments=kept.arguments,
        patch=str(patch) if diff else None,
        diff=shown,
        check=trials.check.describe(numerics=numerics)
        + _REHEARSED * bool(record and not record.ending),
        unreached=unreached,
        untried=untried,
        remaining=current.diagnosis.findings if current else [],
        stopped=stopped,
        runs=trials.count,
        seconds=time.monotonic() - began,
        warnings=outcome.warnings(search, trials, record, patch, root),
    )
    return result, stem, root


def _climb(search: Search, trials: Trials) -> str | None:
    """What cut it short."""
    try:
        search.run()
    except OutOfBudget:
        return "budget"
    except Unsteady as failure:
        trials.warnings.append(Notice("unsteady_job", str(failure)))
        return "failed"
    return None
