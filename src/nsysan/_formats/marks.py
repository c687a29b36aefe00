"""The hook's marks, as docs/inputs.md defines them. Every version ever written stays readable."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from nsysan._base.arrays import Array
from nsysan._model.events import NONE, HostRanges, Notice, Role, Site

_DOMAIN = re.compile(r"nsysan\.v(\d{1,9})")
_KNOWN_VERSIONS = (1,)
_RANGES = {role.name.lower(): role for role in Role if role >= Role.STEP}
_NAMES = {Role.SAVE: "torch.save", Role.GC: "garbage collection", Role.FETCH: "batch fetch"}
# Roles that last only until `settle`.
_IGNORED, _WARMUP, _AFTER_LOOP = -1, -2, -3
_T = TypeVar("_T")


@dataclass
class MarkReader:
    sites: dict[Site, int] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    #: Whether the trace is a chosen part of the run. None: the marks do not say.
    ranged: bool | None = None
    unprofiled_steps_per_s: float | None = None
    facts: str | None = None
    probes: tuple[tuple[int, str], ...] = ()
    #: The details of each `worker_stack` mark, unchecked.
    worker_stacks: list[dict[str, Any]] = field(default_factory=list)
    _last_steps: dict[int, int] = field(default_factory=dict)
    _loaders: dict[tuple[int, int | None], int] = field(default_factory=dict)

    def owns(self, domain: str) -> bool:
        """Whether the NVTX domain is the hook's, in a version that this release can read."""
        if not (match := _DOMAIN.fullmatch(domain)):
            return False
        if int(match[1]) not in _KNOWN_VERSIONS:
            message = (
                f"A newer nsysan marked this trace (format {match[1]}). Upgrade to use its marks."
            )
            self._note(Notice("newer_marks", message))
            return False
        return True

    def instant(self, pid: int, text: str) -> None:
        kind, details = _parse(text)
        if kind == "loader":
            self._loaders[pid, _get(details, "id", int)] = self._site(details)
        elif kind == "note" and (message := _get(details, "message", str)):
            self._note(Notice(_get(details, "id", str) or "hook", message))
        elif kind == "loop_end" and (number := _get(details, "n", int)) is not None:
            self._last_steps[pid] = number
        elif kind == "worker_stack":
            self.worker_stacks.append(details)
        elif kind == "calibration" and 0 < (rate := _get(details, "steps_per_s", float) or 0) < 1e9:
            self.unprofiled_steps_per_s = rate
        elif kind == "facts":
            self.facts = json.dumps(details)
        elif kind == "probe":
            self.probes += ((pid, json.dumps(details)),)
        elif kind == "startup":
            self.ranged = False
        elif kind == "capture" and self.ranged is None:
            self.ranged = True

    @staticmethod
    def is_sample(text: str) -> bool:
        return text.startswith("stack {")

    @staticmethod
    def sample(text: str) -> tuple[int | None, object]:
        """The thread's id, and its stack unchecked."""
        details = _parse(text)[1]
        return _get(details, "thread", int), details.get("stack")

    def range(self, pid: int, text: str) -> tuple[int, str, int]:
        """The role, name and site of a range. Pass all instants in first, and `settle` after."""
        kind, details = _parse(text)
        if kind in ("step", "warmup_step"):
            number = _get(details, "n", int)
            name = "step" if number is None else f"step {number}"
            if number is not None and number > self._last_steps.get(pid, number):
                return _AFTER_LOOP, name, NONE
            return Role.STEP if kind == "step" else _WARMUP, name, NONE
        role = _RANGES.get(kind)
        if role is None:
            return _IGNORED, "", NONE
        if role == Role.FETCH:
            return role, _NAMES[role], self._loaders.get((pid, _get(details, "loader", int)), NONE)
        return role, _get(details, "call", str) or _NAMES.get(role, kind), self._site(details)

    def settle(self, ranges: HostRanges, pids: Array) -> HostRanges:
        """Decide which ranges are steps, and drop those that say nothing about the program."""
        role = ranges.role
        has_steps = np.isin(pids, pids[role == Role.STEP])
        stand_ins = (role == _WARMUP) & ~has_steps
        probed = ranges.start[(role >= Role.MODULE_FORWARD) & (role <= Role.DECODE)]
        if len(probed) and (later := stand_ins & (ranges.start > probed.max())).any():
            stand_ins = later  # The probe slowed those before.
        role[stand_ins] = Role.STEP
        for pid in self._last_steps.keys() - set(pids[role == _AFTER_LOOP].tolist()):
            # The loop was left inside its last step, whose range also holds the wind-down.
            steps = np.flatnonzero((pids == pid) & (role == Role.STEP))
            updates = ranges.end[(pids == pid) & (role == Role.OPTIMIZER)]
            if len(steps) and len(updates):
                last = steps[ranges.start[steps].argmax()]
                if ranges.start[last] < updates.max() < ranges.end[last]:
                    ranges.end[last] = updates.max()
        return ranges[role >= 0] if (role < 0).any() else ranges

    def _site(self, details: dict[str, Any]) -> int:
        file, line = _get(details, "file", str), _get(details, "line", int)
        if not file or line is None:
            return NONE
        site = Site(
            file,
            line,
            _get(details, "call", str),
            _get(details, "num_workers", int),
            _get(details, "pin_memory", bool),
            _get(details, "prefetch_factor", int),
            _get(details, "via", str),
            batch_size=_get(details, "batch_size", int),
            iterable=_get(details, "iterable", bool),
            persistent_workers=_get(details, "persistent_workers", bool),
            samples=_get(details, "samples", int),
        )
        return self.sites.setdefault(site, len(self.sites))

    def _note(self, notice: Notice) -> None:
        if notice not in self.notices:
            self.notices.append(notice)


def _parse(text: str) -> tuple[str, dict[str, Any]]:
    kind, _, rest = text.partition(" ")
    try:
        details = json.loads(rest) if rest else {}
    except (ValueError, RecursionError):
        details = {}
    return kind, details if isinstance(details, dict) else {}


def _get(details: dict[str, Any], key: str, kind: type[_T]) -> _T | None:
    value = details.get(key)
    if isinstance(value, int) and abs(value) > 2**40:
        return None
    if isinstance(value, str):
        value = value.encode(errors="replace").decode()  # JSON allows lone surrogates
    return value if type(value) is kind else None
