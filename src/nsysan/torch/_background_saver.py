"""Write a checkpoint while training goes on."""

import copy
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from nsysan._base.files import atomic
from nsysan.torch._nested import map_tensors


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
        # A result of the graph, such as the loss, cannot be copied until it is detached.
        snapshot = copy.deepcopy(map_tensors(state, lambda t: t if t.is_leaf else t.detach()))
        devices: set[torch.device] = set()
        map_tensors(snapshot, lambda tensor: devices.add(tensor.device))  # type: ignore[arg-type,return-value]
        streams = [_after_queued_work(device) for device in devices if device.type == "cuda"]
        self._pending = self._thread.submit(_write, snapshot, os.path.abspath(path), streams)

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()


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
