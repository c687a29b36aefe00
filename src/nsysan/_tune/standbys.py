"""Start the runs that are likely to come next all at once, as a run is mostly start-up.

run 1  ▒▒▒▒▒▒···██              ▒ start-up, as far as the GPU
run 2  ▒▒▒▒▒▒▒▒▒··█████         · frozen
run 3  ▒▒▒▒▒▒··········██       █ its turn
"""

import json
import math
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from nsysan._base import memory
from nsysan._base.files import atomic
from nsysan._capture.hook.messages import READY, TURN, Order
from nsysan._capture.launch import IsolatedRun

_POLL_S = 0.01
_COUNTS = ("warmup", "steps", "seconds")


class Unready(Exception):
    """Before their turn, one ended or hung, maybe over another's lock, or all took too much."""


@dataclass(eq=False)
class _Standby:
    order: Order
    run: IsolatedRun
    scope: ExitStack
    is_ready: bool = False
    has_turn: bool = False

    def release(self, order: Order) -> None:
        with atomic(self.run.folder / TURN) as draft:
            draft.write_text(json.dumps({name: getattr(order, name) for name in _COUNTS}))
        self.has_turn = True
        self.run.thaw()


class Standbys:
    def __init__(
        self, start: Callable[[Order], AbstractContextManager[IsolatedRun]], folder: Path
    ) -> None:
        """`folder` is on the disk that takes their writes."""
        self._start, self._folder = start, folder
        self._free_before: tuple[int, int] | None = None
        self._scopes = ExitStack()
        self._waiting: list[_Standby] = []
        self._likely: list[Order] = []
        self._beside: Order | None = None
        self._start_up_s, self._has_served = 0.0, False
        #: How many there may be, and how long they may take to start up.
        self.room, self.patience_s = 0, 0.0

    def expect(self, order: Order, later: Iterable[Order], beside: Order | None = None) -> None:
        """The next run; those that may follow, the likeliest first; one that may share its turn."""
        self._beside = beside
        if not self._find(order):
            self._likely = [*map(_uncounted, islice(chain([order], later), self.room))]

    def serves(self, order: Order) -> bool:
        is_next = len(self._likely) > 1 and self._likely[0] == _uncounted(order)
        return is_next or bool(self._find(order))

    def is_blameless(self, order: Order) -> bool:
        """Whether it will start as one did that passed: first in its group, and with no company."""
        return self._has_served and not (self._find(order) or self._beside)

    @contextmanager
    def turn(self, order: Order, deadline: float = math.inf) -> Iterator[tuple[IsolatedRun, float]]:
        """The run, and when it would have begun by `perf_counter`, had it not waited."""
        if not self._find(order):
            self._start_up(min(time.monotonic() + self.patience_s, deadline))
        standby = self._find(order)
        assert standby
        self._waiting.remove(standby)
        self._end([each for each in self._waiting if each.has_turn])
        with standby.scope:
            standby.release(order)
            if self._beside and (other := self._find(self._beside)):
                other.release(self._beside)
            yield standby.run, time.perf_counter() - self._start_up_s
        self._has_served = True

    def dismiss(self) -> None:
        self._likely, self._waiting = [], []
        self._scopes.close()

    def _find(self, order: Order) -> _Standby | None:
        return next((each for each in self._waiting if each.order == _uncounted(order)), None)

    def _end(self, standbys: list[_Standby]) -> None:
        for each in standbys:
            self._waiting.remove(each)
            each.scope.close()

    def _free(self) -> tuple[int, int]:
        return memory.available(), shutil.disk_usage(self._folder).free

    def _crowd_the_host(self) -> bool:
        """What a start writes, or puts in shared memory, is not known beforehand."""
        free, before = self._free(), self._free_before or ()
        return any(now < then / 2 for now, then in zip(free, before, strict=True))

    def _start_up(self, deadline: float) -> None:
        self._free_before = self._free_before or self._free()
        missing, self._likely = self._likely, []
        for each in [*self._waiting]:
            if each.order in missing:
                missing.remove(each.order)
            else:
                self._end([each])
        began = time.perf_counter()
        for order in missing:
            scope = self._scopes.enter_context(ExitStack())
            self._waiting.append(_Standby(order, scope.enter_context(self._start(order)), scope))
        while starting := [each for each in self._waiting if not each.is_ready]:
            if time.monotonic() > deadline or self._crowd_the_host():
                raise Unready
            for each in starting:
                took = time.perf_counter() - began
                if each.run.has_ended(_POLL_S):
                    raise Unready
                if (each.run.folder / READY).exists():
                    # The first stands for all: they do the same, and differ by their neighbours.
                    each.is_ready, self._start_up_s = True, self._start_up_s or took
                    each.run.freeze()


def _uncounted(order: Order) -> Order:
    return replace(order, standby=True, **{name: getattr(Order, name) for name in _COUNTS})
