"""GraphedStep for a step that uploads its own inputs, or makes tensors on the host."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from nsysan.torch._graphed_step import GraphedStep
from nsysan.torch._nested import map_tensors
from nsysan.torch._surroundings import Surroundings


def graphed_on_gpu(step: Callable[..., Any]) -> Callable[..., Any]:
    """As GraphedStep, but the arguments go to the weights' GPU first, and new tensors are made
    there. So the step's own uploads, which no graph can hold, are left with nothing to do.

    Unless all of its weights lie on one GPU, the step runs as it is.
    """
    device: Any = None

    @GraphedStep
    @wraps(step)
    def graphed(*positional: Any, **keywords: Any) -> Any:
        with device:
            return step(*positional, **keywords)

    @wraps(step)
    def call(*positional: Any, **keywords: Any) -> Any:
        nonlocal device
        if device is None:
            device = _gpu_of(Surroundings(step, positional, keywords).tensors) or False
        if not device:
            return step(*positional, **keywords)
        sent: list[tuple[torch.Tensor, torch.Tensor]] = []

        def upload(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.device == device:
                return tensor
            sent.append((tensor, tensor.to(device, non_blocking=True)))
            return sent[-1][1]

        positional, keywords = map_tensors((positional, keywords), upload)
        result = graphed(*positional, **keywords)
        for original, moved in sent:
            if not moved.is_inference() and moved._version:  # The step changed it in place.
                original.copy_(moved)
        return result

    return call


def _gpu_of(tensors: list[torch.Tensor]) -> torch.device | None:
    weights = [each for each in tensors if isinstance(each, torch.nn.Parameter)]
    is_one = len({each.device for each in weights}) == 1 and weights[0].is_cuda
    return weights[0].device if is_one else None
