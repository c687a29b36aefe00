"""Learn the facts that cost a step nothing."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from .. import flags, sources
from ..facts import Facts, OptimizerFacts
from ..places import LIBRARY
from ..runtime import Hook

_FUSED = ("Adam", "AdamW", "SGD")
_IN_MARK = ("scales_loss", "via", "switches", "counts", "words", "settings", "uses")
_MOST = 200  # of a kind: there may be an optimizer for each parameter


class FactFinder:
    def __init__(self, hook: Hook, *, trains: bool = True) -> None:
        self._hook, self.facts = hook, Facts()
        # A script that can also train makes one, where an edit would reach what was never tried.
        hook.on_optimizer += [self._optimizer] * trains
        hook.on_backward.append(self._backward)
        hook.on_scaling.append(self._scaling)

    def read(self) -> Facts:
        facts, torch = self.facts, self._hook.torch
        facts.switches, facts.counts = sorted(flags.switches), sorted(flags.counts)
        facts.words = dict(flags.words)
        facts.uses, processes = sources.uses(self._hook.places), sys.modules["multiprocessing"]
        start = processes.get_start_method(allow_none=True) or processes.get_all_start_methods()[0]
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        newer = getattr(matmul, "fp32_precision", None)  # Once set, the older flag raises.
        settings = {
            "tf32": newer == "tf32" or (newer != "ieee" and matmul.allow_tf32),
            "cudnn.benchmark": cudnn.benchmark,
            "deterministic": cudnn.deterministic or torch.are_deterministic_algorithms_enabled(),
            "spawns": start != "fork",
            "cudnn.attention": getattr(torch.backends.cuda, "cudnn_sdp_enabled", bool)(),
            "anomaly": torch.is_anomaly_enabled(),
        }
        facts.settings = [name for name, is_on in settings.items() if is_on]
        return facts

    def for_mark(self) -> dict[str, object]:
        facts = self.read()
        optimizers = sorted({each[:2] for each in facts.optimizers})
        return {"optimizers": optimizers, **{name: getattr(facts, name) for name in _IN_MARK}}

    def _optimizer(self, optimizer: Any) -> None:
        kind, settings = type(optimizer), getattr(optimizer, "defaults", {})
        stock = kind.__name__ in _FUSED and kind.__module__.startswith("torch.optim")
        can_fuse = stock and not settings.get("fused", True)
        if len(self.facts.optimizers) < _MOST:
            line, _ = self._hook.places.user_line()
            self.facts.optimizers.append(OptimizerFacts(kind.__name__, can_fuse, line))

    def _backward(self, _: object) -> None:
        if self._hook.steps.backwards == 1:
            places = self._hook.places
            paths = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())}
            self.facts.via = sorted(places.shown(p) for p in paths if places.owner(p) == LIBRARY)

    def _scaling(self, scaler: Any) -> None:
        self.facts.scales_loss |= bool(getattr(scaler, "_enabled", False))
