"""In a run of `tune`, wait for a turn on the GPU once the first steps have compiled."""

import os
import sys
import time

_FIRST = 2


def _take_turns(folder: str) -> None:
    from _nsysan_hook.steps import StepCounter

    begin, end = StepCounter._begin, StepCounter._end

    def _begin(self) -> None:
        # Under a profiler, only after the pause in which that gets ready.
        profiled = getattr(self._listener, "_settings", None)
        first = max(4, profiled.warmup - 7) if profiled else _FIRST
        if self._n + 1 == first:  # Each rank waits, or NCCL would spin on the GPU meanwhile.
            sys.modules["torch"]._C._cuda_emptyCache()  # for whoever has the turn
            open(f"{folder}/ready", "w").close()
            while not os.path.exists(f"{folder}/go"):
                time.sleep(0.005)
        begin(self)

    def _end(self) -> None:
        if self._open and self._listener.is_last(self._n):
            open(f"{folder}/done", "w").close()
        end(self)

    StepCounter._begin, StepCounter._end = _begin, _end


if "TAKES_TURNS" in os.environ and "_nsysan_hook" in sys.modules:
    _take_turns(os.environ["NSYSAN_RUN"])
