"""Write a checkpoint while training goes on."""

import copy
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from nsysan._base.files import atomic


class BackgroundSaver:
    """`save(state, path)` writes what `torch.save` would, on another thread.

    The state is copied at once where it lies, so the GPU needs room for it until it is written.
    The file appears whole or not at all. A save waits for the one before it, and raises that one's
    error; so does `wait()`. It calls no other rank, so it can stand under `if rank == 0`.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "nsysan-saver")  # joined when Python exits
        self._pending: Future[None] | None = None

    def save(self, state: Any, path: str | os.PathLike[str]) -> None:
        self.wait()
        with _Copying() as copying:
            snapshot = copy.deepcopy(state)
        streams = [_after_queued_work(each) for each in copying.devices if each.type == "cuda"]
        self._pending = self._thread.submit(_write, snapshot, os.path.realpath(path), streams)

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()


class _Copying(torch.overrides.TorchFunctionMode):
    """Lets `deepcopy` take results of the graph, such as a loss or weight_norm's weight."""

    def __init__(self) -> None:
        self.devices: set[torch.device] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.devices |= {each.device for each in args[:1] if isinstance(each, torch.Tensor)}
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def _after_queued_work(device: torch.device) -> torch.cuda.Stream:
    stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream(device))
    return stream


def _write(state: Any, path: str, streams: list[torch.cuda.Stream]) -> None:
    for stream in streams:
        stream.synchronize()  # a wait inside the copy would hold up the loop's own CUDA calls
        torch.cuda.set_stream(stream)  # for this thread alone
    with atomic(Path(path)) as draft, draft.open("wb") as file:
        torch.save(state, file)
