"""The input pipeline of a process that has no range to name it."""

import numpy as np

from nsysan._analysis.causes.host import HostStates
from nsysan._analysis.measure.batches import batch_copies
from nsysan._analysis.measure.launches import Launcher
from nsysan._analysis.measure.scope import Scope
from nsysan._base.arrays import Array
from nsysan._base.intervals import sum_by
from nsysan._model import names
from nsysan._model.causes import Cause
from nsysan._model.events import NONE, Events, Wait
from nsysan._model.thresholds import WRITING_SHARE


class UnnamedInput:
    """Without workers, input is the time before a batch's copy. With them it is the wait for
    them, wherever that falls, and the loop's own CPU time is something else."""

    def __init__(self, scope: Scope, host: HostStates) -> None:
        events, self._states = scope.events, host.states
        states = self._states
        unnamed = [each for each in scope.launchers if each.process not in host.named_input]
        self.worker_fed = {e.process for e in scope.launchers if _has_workers(events, e)}
        recurring = [_recurring_batches(scope, launcher) for launcher in unnamed]
        self.batches = np.concatenate([np.zeros(0, np.int64), *recurring])  # rows of `ops`
        self.writing = np.append(events.names_where(names.WRITING_CALL.match), False)[states.call]

        loops = [e.main for e in unnamed if e.process in self.worker_fed and e.main is not None]
        fed = np.isin(states.thread, loops)
        timed = np.append(events.names_where(names.WORKER_WAIT.match), False)[states.call]
        self.awaiting = fed & timed & (states.wait == Wait.UNKNOWN) & (states.mark == NONE)
        own_time = np.isin(states.cause, (Cause.HOST_COMPUTE, Cause.HOST_SLEEP))
        self._may_load = ~(fed & (own_time | (states.wait == Wait.GIL)))
        self._may_load &= (states.wait != Wait.PEER) & (states.mark == NONE)
        in_model = events.names_where(names.MODEL_RANGE.search)[events.ranges.name]
        self._may_load &= ~np.append(in_model, False)[states.range]
        self.possible = bool(self.batches.size or self.awaiting.any())

    def of(self, gap: Array, state: Array, length: Array, ending_op: Array, slow: Array) -> Array:
        """Which pieces of gaps are input. The last two arguments have an entry for each gap."""
        before_batch = slow.copy()
        before_batch[slow] = np.isin(ending_op[slow], self.batches)
        at = np.flatnonzero(before_batch[gap])
        # A loader reads. A gap that writes much is a checkpoint that happens to precede a batch.
        written = sum_by(gap[at], length[at] * self.writing[state[at]], len(slow))
        reads = written < WRITING_SHARE * sum_by(gap[at], length[at], len(slow))
        inferred = self.awaiting[state]
        inferred[at] |= reads[gap[at]] & self._may_load[state[at]]
        return np.asarray(inferred)


def _has_workers(events: Events, launcher: Launcher) -> bool:
    """A DataLoader has a pin thread only with workers. Without one, batches come over a socket."""
    if not events.capture.has_os_calls or launcher.main is None:
        return False
    if any(t.process == launcher.process and t.name == names.PIN_THREAD for t in events.threads):
        return True
    receives = events.names_where(names.WORKER_RECEIVE.__eq__)
    return bool(
        events.capture.loader_processes and receives[events.os_calls.of(launcher.main).name].any()
    )


def _recurring_batches(scope: Scope, launcher: Launcher) -> Array:
    rows = batch_copies(scope.events, launcher)
    steps = next((s for s in scope.all_steps if s.launcher is launcher), None)
    if steps is None:
        return rows if len(rows) >= 3 else rows[:0]
    fed = np.diff(np.searchsorted(np.sort(scope.events.ops.end[rows]), steps.edges, "right"))
    return rows if np.mean(fed > 0) >= 0.5 or fed.sum() >= 0.8 * len(steps) else rows[:0]
