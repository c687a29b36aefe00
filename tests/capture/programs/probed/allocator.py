"""Stands in for the C++ of PyTorch's CUDA allocator, and keeps its books on CPU tensors."""

import itertools
import sys
import traceback
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten


class Allocator(TorchDispatchMode):
    def __init__(self, total):
        super().__init__()
        self.total, self.now, self.peak, self.count = total, 0, 0, 0
        self.blocks, self.entries, self.history = {}, [], None
        cuda, native = torch.cuda, torch._C
        cuda.is_initialized = cuda.memory.is_initialized = lambda: True
        cuda.device_count, cuda.is_current_stream_capturing = lambda: 1, lambda: False
        cuda.mem_get_info = lambda device: (total - self.peak, total)
        cuda.get_per_process_memory_fraction = lambda device: 1.0
        native._cuda_synchronize = lambda: None
        native._cuda_memoryStats = self.stats
        native._cuda_memorySnapshot = self.snapshot
        native._cuda_record_memory_history = self.record
        native._cuda_isHistoryEnabled = lambda: self.history is not None
        self.__enter__()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in tree_flatten(result)[0]:
            if isinstance(tensor, torch.Tensor):
                self.allocate(tensor.untyped_storage())
        return result

    def allocate(self, storage):
        address, size = storage.data_ptr(), storage.nbytes()
        if address in self.blocks or not size:
            return
        if self.now + size > self.total:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        stack = traceback.walk_stack(sys._getframe()) if self.history else ()
        frames = [
            {"filename": frame.f_code.co_filename, "line": line, "name": frame.f_code.co_name}
            for frame, line in stack
            if frame.f_code.co_filename != __file__
        ]
        # On a GPU the backward pass has a thread of its own.
        frames = list(itertools.takewhile(lambda f: f["name"] != "_engine_run_backward", frames))
        self.blocks[address] = {"size": size, "requested_size": size, "frames": frames}
        self.now, self.count = self.now + size, self.count + 1
        self.peak = max(self.peak, self.now)
        self.note("alloc", address, size, frames)
        weakref.finalize(storage, self.free, address).atexit = False

    def free(self, address):
        self.now -= (size := self.blocks.pop(address)["size"])
        self.note("free_requested", address, size, [])
        self.note("free_completed", address, size, [])

    def note(self, action, address, size, frames):
        if self.history == "all":
            self.entries.append({"action": action, "addr": address, "size": size, "frames": frames})

    def record(self, enabled, *_):
        self.history, self.entries = enabled, self.entries if enabled else []

    def stats(self, device):
        return {
            "allocated_bytes": {"all": {"peak": self.peak, "current": self.now}},
            "reserved_bytes": {"all": {"peak": self.peak, "current": self.peak}},
            "allocation": {"all": {"allocated": self.count}},
        }

    def snapshot(self, *_):
        segments = [
            {"device": 0, "address": address, "blocks": [{**block, "state": "active_allocated"}]}
            for address, block in list(self.blocks.items())
        ]
        return {"segments": segments, "device_traces": [list(self.entries)]}
