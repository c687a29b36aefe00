"""CUDA graphs on the CPU: a capture computes nothing, a replay runs no Python."""

import sys
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.namespace == "profiler":
            return operation(*args, **kwargs or {})
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        for value, declared in zip(args, operation._schema.arguments, strict=False):
            if declared.alias_info and declared.alias_info.is_write:
                self.overwritten += [(each, each.clone()) for each in tree_leaves(value)]
        result = operation(*args, **kwargs or {})
        # Autograd takes a gradient as it is only if nothing else holds that tensor.
        held = [each.detach() for each in tree_leaves(result) if torch.is_tensor(each)]
        self.operations.append((operation, args, kwargs or {}, held))
        return result

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for operation, args, kwargs, held in self.operations:
            made = filter(torch.is_tensor, tree_leaves(operation(*args, **kwargs)))
            for old, new in zip(held, made, strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@contextmanager
def capture(graph, **_):
    with graph:
        yield
    for tensor, before in reversed(graph.overwritten):
        tensor.data.copy_(before)


def emulate(monkeypatch):
    monkeypatch.setattr(Graph, "replays", 0)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    adam = sys.modules["torch.optim.adam"]
    monkeypatch.setattr(adam, "_get_capturable_supported_devices", lambda **_: ["cpu"])
