"""Count the tokens in a batch. Only counts are kept."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from .record import TokenCount


class TextBatch(NamedTuple):
    """One batch. Without a mask, its tokens and its longest row are unknown."""

    rows: int
    width: int
    tokens: int | None = None
    longest: int | None = None


def find_ids(torch: Any, args: Any, named: Mapping[str, Any]) -> Any:
    """Rows of whole numbers, as `input_ids` or as the first argument. Else None."""
    ids = named.get("input_ids", args[0] if args else None)
    is_ids = type(ids) is torch.Tensor and ids.dtype in (torch.int64, torch.int32)
    return ids if is_ids and not ids.is_nested and ids.dim() == 2 and ids.numel() else None


def count(torch: Any, ids: Any, named: Mapping[str, Any], pad: int | None = None) -> TextBatch:
    mask: Any = named.get("attention_mask")
    if torch._C._len_torch_dispatch_stack():  # The program would see these operators.
        return TextBatch(*ids.shape)
    if type(mask) is not torch.Tensor or mask.shape != ids.shape:
        if pad is None:
            return TextBatch(*ids.shape)
        mask = ids != pad
    lengths = torch.count_nonzero(mask, 1)
    # Unlike `int`, `index` is not marked as a wait of the program's.
    tokens, longest = operator.index(lengths.sum()), operator.index(lengths.max())
    return TextBatch(ids.size(0), ids.size(1), tokens, longest)


def each_step(batches: list[TextBatch], steps: int, generated: int) -> TokenCount:
    found = TokenCount(sum(each.rows * each.width for each in batches) / steps + generated)
    if all(each.tokens is not None for each in batches):
        found.tokens = sum(each.tokens or 0 for each in batches) / steps + generated
        found.trimmed = sum(each.rows * (each.longest or 0) for each in batches) / steps + generated
    return found


def usual_size(fetched: list[TextBatch], probed: list[TextBatch]) -> float:
    """The mean size of all batches over that of the probed ones, if they are of one kind."""
    if not (fetched and probed and {e.rows for e in probed} <= {e.rows for e in fetched}):
        return 1.0
    first, second = (sum(e.rows * e.width for e in some) / len(some) for some in (fetched, probed))
    return first / second


class Decoding:
    """Tells the passes that read a prompt from those that add a token to it."""

    def __init__(self) -> None:
        self._shape, self.passes, self.tokens = (0, 0), 0, 0

    def continues(self, torch: Any, ids: Any) -> bool:
        (rows, width), self._shape = self._shape, tuple(ids.shape)
        # With a cache the new token comes alone; without one, after all before it.
        adds = self._shape in ((rows, 1), (rows, width + 1)) and not torch.is_grad_enabled()
        self.passes, self.tokens = self.passes + adds, self.tokens + adds * rows
        return adds
