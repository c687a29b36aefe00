"""Tune one program from start to end."""

import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nsysan._analysis.fixes.fix import Fix
from nsysan._base.errors import NsysanError, ProgramError
from nsysan._base.files import atomic
from nsysan._base.redact import Redactor
from nsysan._capture.launch import Permissions, Sandbox
from nsysan._capture.names import Outputs, with_ending
from nsysan._capture.programs import Program
from nsysan._model.events import Notice
from nsysan._results.tuning import Tuning
from nsysan._session.session import Session
from nsysan._tune import finishing, outcome
from nsysan._tune.choice import Choice
from nsysan._tune.pace import OutOfBudget
from nsysan._tune.runs import Runner, ending_as_interrupt
from nsysan._tune.search import Search, Unsteady
from nsysan._tune.trials import Trials

_REHEARSED = (
    " With its loops cut short, the program also ran to its end with and without the fixes."
)


class Tuned(NamedTuple):
    result: Tuning
    stem: Path  # of its files
    root: Path  # the folder in which its patch applies
    profiles: list[Session]  # before, and after


def tune(
    program: Program,
    outputs: Outputs,
    allowed: list[Fix],
    permissions: Permissions,
    budget_s: float,
    nsys: str | None,
    say: Callable[[str], None],
) -> Tuned:
    began, redactor = time.monotonic(), Redactor.of_job(program.command)
    stopped, whole_gain = None, None
    with Sandbox(permissions) as sandbox:
        trials = Trials(Runner(sandbox), program.command, budget_s, nsys, say)
        so_far = _SoFar(outputs, program.name, say)
        search = Search(trials, allowed, so_far.write)
        try:
            with ending_as_interrupt():
                stopped, whole_gain = _climb(search)
                climbed = search.best
                finishing.rehearse(search)
                whole_gain = whole_gain if search.best == climbed else None
        except KeyboardInterrupt:
            stopped = "interrupted"
        finally:
            so_far.withdraw()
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
    start_up_s, pays_after_steps = outcome.one_time_cost(search)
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
        start_up_s=start_up_s,
        pays_after_steps=pays_after_steps,
        whole_gain=whole_gain,
        recipe=[each for each in current.diagnosis.work.savings if each.recipe] if current else [],
    )
    profiles = dict.fromkeys([search.first_profile, current] if search.first_profile else [])
    return Tuned(result, stem, root, [each.session for each in profiles if each])


class _SoFar:
    """The best patch until now, for a search that is killed or whose user cannot wait."""

    def __init__(self, outputs: Outputs, name: str, say: Callable[[str], None]) -> None:
        self._outputs, self._name, self._say = outputs, name, say
        self._files: list[Path] = []

    def write(self, search: Search) -> None:
        self.withdraw()
        patch = search.trials.patch(search.best)
        where = [f"`{shlex.join(patch.arguments)}`"] * bool(patch.arguments)
        if diff := patch.diff()[0]:
            file = self._outputs.free(self._outputs.folder / self._name, ".so-far.patch")
            with atomic(file, replace=False) as draft:
                draft.touch(0o600)  # It may hold a secret.
                draft.write_bytes(diff)
            self._outputs.wrote(file)
            self._files, where = [file], [str(file), *where]
        if where:
            gain = search.rate(search.best) / search.rate(Choice())
            left = f"{search.trials.pace.seconds_left / 60:.0f} min left"
            self._say(
                f"     Best so far, not yet rehearsed: {gain:.2f}×, {' with '.join(where)}; {left}."
            )

    def withdraw(self) -> None:
        self._outputs.withdraw(self._files)


def _climb(search: Search) -> tuple[str | None, float | None]:
    """What cut it short, and the gain with validation."""
    try:
        return None, finishing.climb(search)
    except OutOfBudget:
        return "budget", None
    except Unsteady as failure:
        search.trials.warnings.append(Notice("unsteady_job", str(failure)))
        return "failed", None
