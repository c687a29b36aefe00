"""Count FLOPs from the shapes that PyTorch's older profiler notes.

The newer one would contend with nsys for CUPTI. A dispatch mode, such as FlopCounterMode, sends
some operators down other paths, which changes results, and cannot see into compiled code.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NamedTuple

STOPPED = "nsysan: recomputation stops"
_OPERATOR, _BACKWARD = 0, 1  # scopes
_PRODUCT = re.compile(
    r"gemm|matmul|[:_]b?mm\b|attn|attention|convolution|conv\dd|rnn|lstm|[:_]gru\b|(:|_|tri)linear$",
    re.IGNORECASE,
)
_SPARSE = re.compile(r"aten::(_values|_nnz|crow_indices)$")
_SEQUENCE = re.compile(r"attention|attn|aten::(bmm|baddbmm|lstm|gru|rnn_\w+)$", re.IGNORECASE)
_ATTENTION = re.compile(r"aten::_scaled_dot_product_(flash|efficient|cudnn)_attention")
_COLLECTIVE = re.compile(r"(nccl|gloo):(?!:|recv|.*barrier)")

Shapes = list[list[int]]


def _product(a: list[int], b: list[int]) -> int:
    return 2 * prod(a) * (b[-1] if len(b) > 1 else 1)


_PRODUCTS: dict[str, Callable[[Shapes], int]] = {
    f"aten::{name}": formula
    for names, formula in (
        ("mm bmm mv dot _scaled_mm _int_mm", lambda s: _product(s[0], s[1])),
        ("addmm addmm_ baddbmm baddbmm_ addmv _addmm_activation", lambda s: _product(s[1], s[2])),
    )
    for name in names.split()
}


class _Open(NamedTuple):
    handle: int
    name: str
    backward: bool
    again: bool  # with gradients on, inside a backward pass
    calls_before: int | None  # for one that sounds like a product


class OperatorCount:
    def __init__(self) -> None:
        #: By the shapes of input and weight: the output's shape, and how many gradients it has.
        self.convolutions: dict[str, tuple[list[int], int]] = {}
        self.collective_elements = 0
        self.uncounted: str | None = None
        self.has_sequences = self.attention = False
        self._calls: list[tuple[str, Shapes, bool]] = []

    def read(self, events: Iterable[Any]) -> None:
        """Those of one thread. A product's inner operators do not count again."""
        stack, counting, calls = [_Open(-1, "", False, False, None)], None, self._calls
        for event in events:
            kind, handle = event.kind(), event.handle()
            if kind == "pop" and any(each.handle == handle for each in reversed(stack)):
                while (last := stack.pop()).handle != handle:  # Collectives end elsewhere.
                    pass
                counting = None if counting == handle else counting
                if last.calls_before == len(calls):
                    self.uncounted = last.name
            if kind != "push":
                continue
            name, scope, outer = event.name(), event.scope(), stack[-1]
            is_operator = scope == _OPERATOR and not name.startswith("autograd::")
            tracked = is_operator and outer.backward and event.sequence_nr() >= 0
            again = scope != _BACKWARD and (outer.again or tracked)
            suspect = is_operator and counting is None and _PRODUCT.search(name)
            backward = outer.backward or scope == _BACKWARD
            stack.append(_Open(handle, name, backward, again, len(calls) if suspect else None))
            self.has_sequences |= is_operator and bool(_SEQUENCE.search(name))
            if _COLLECTIVE.match(name):
                self.collective_elements += sum(prod(each) for each in event.shapes() if each)
            elif counting is None:
                if name in _PRODUCTS or _ATTENTION.match(name) or name.startswith("aten::convol"):
                    counting = handle
                    calls.append((name, event.shapes(), again))
            elif name == calls[-1][0]:  # A sharded tensor has passed on its own part.
                calls[-1] = name, event.shapes(), again
            elif name == STOPPED:
                calls[-1] = "aten::dot", [[0], [0]], again
            elif _SPARSE.match(name):
                self.uncounted = "a sparse product"

    def flops(self) -> tuple[int, int]:
        """All, and those with gradients on inside a backward pass."""
        for name, shapes, _ in self._calls:
            if name == "aten::convolution_backward":
                self.convolutions.setdefault(str(shapes[1:3]), (shapes[0], 2))
        each = [(self._flops(name, shapes), again) for name, shapes, again in self._calls]
        return sum(count for count, _ in each), sum(count for count, again in each if again)

    def _flops(self, name: str, shapes: Shapes) -> int:
        if name in _PRODUCTS:
            return _PRODUCTS[name](shapes)
        backward = name.endswith("backward")
        shapes = shapes[backward:]
        if _ATTENTION.match(name):
            query, key, value = shapes[:3]
            self.attention = True
            return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1]) * (1 + backward)
        if (known := self.convolutions.get(str(shapes[:2]))) is None:
            self.uncounted = "a convolution whose output was not seen"
            return 0
        (given, weight), (output, gradients) = shapes[:2], known
        places = min(prod(given[2:]), prod(output[2:]))  # the input's, if it is transposed
        return 2 * given[0] * places * prod(weight) * (gradients if backward else 1)
