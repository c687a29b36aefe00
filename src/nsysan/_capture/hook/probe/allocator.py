"""Ask PyTorch's CUDA allocator. Nothing here resets a statistic or starts CUDA."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..places import LIBRARY, USER, Places
from ..runtime import Hook
from .record import Held, Probe

MOST_ENTRIES = 500_000
_LINES, _POINTS = 8, 120

#: A block of a snapshot or an entry of its trace, with "size" and perhaps "frames".
Block = dict[str, Any]


class Reading(NamedTuple):
    peak: int
    device: int
    reserved: int
    now: int
    allocations: int


def read(torch: Any) -> Reading | None:
    """Of the device with the highest peak."""
    if not torch.cuda.is_initialized():
        return None
    keys = ("reserved_bytes.all.peak", "allocated_bytes.all.current", "allocation.all.allocated")
    found = max(
        Reading(stats.get("allocated_bytes.all.peak", 0), device, *(stats.get(k, 0) for k in keys))
        for device, stats in enumerate(
            map(torch.cuda.memory_stats, range(torch.cuda.device_count()))
        )
    )
    return found if found.peak else None


class History:
    """The allocator's record of who asked for each block. The program's own use comes first."""

    def __init__(self, hook: Hook) -> None:
        self._torch, self._memory = hook.torch, hook.torch.cuda.memory
        self._record: Any = getattr(self._memory, "_record_memory_history", None)
        self.on = self._yielded = False
        hook.wrap(self._memory, "_record_memory_history", self._stand_aside)

    def start(self, entries: int = 0) -> None:
        """With `entries` it also lists each allocation and release."""
        torch = self._torch
        if self._yielded or not torch.cuda.is_initialized():
            return
        if self.on or not torch._C._cuda_isHistoryEnabled():
            what = "all" if entries else "state"
            self._record(what, context="alloc", stacks="python", max_entries=entries or 1)
            self.on = True

    def stop(self) -> None:
        if self.on:
            self.on = False
            self._record(None, context=None, stacks="python")

    def snapshot(self, device: int) -> tuple[dict[int, Block], list[Block]]:
        """The blocks in use by address, and the entries."""
        taken, blocks = self._memory._snapshot(), {}
        for segment in taken["segments"]:
            address = segment["address"]
            for block in segment["blocks"] if segment["device"] == device else ():
                if block["state"] == "active_allocated":
                    blocks[address] = {**block, "size": block["requested_size"]}
                address += block["size"]
        return blocks, taken["device_traces"][device]

    def _stand_aside(self, *_: object) -> None:
        self._yielded = True
        self.stop()


def by_line(blocks: Iterable[Block], places: Places) -> list[Held]:
    """The largest first. Blocks without a stack, as most of a backward pass are, have no line."""
    sizes: Counter[tuple[str, str | None]] = Counter()
    for block in blocks:
        lines: dict[int, str] = {}
        for frame in block.get("frames") or ():  # innermost first
            owner = places.owner(frame["filename"])
            lines.setdefault(owner, f"{places.shown(frame['filename'])}:{frame['line']}")
            if owner == USER:
                break
        if location := lines.get(USER) or lines.get(LIBRARY):
            sizes[location, lines.get(LIBRARY) if USER in lines else None] += block["size"]
    return [Held(*line, size) for line, size in sizes.most_common(_LINES)]


def replay(
    probe: Probe,
    before: dict[int, Block],
    entries: list[Block],
    gradients: set[tuple[int, int]],
    casts: Counter[int],
    places: Places,
) -> int:
    """Fill in what one step's entries show. Returns the most that recomputation held at once.

    `gradients` are addresses with sizes. `casts` counts autocast's copies of weights by size.
    """
    entries = [each for each in entries if each["action"] in ("alloc", "free_requested")]
    freed = {each["addr"] for each in entries if each["action"] != "alloc"}
    spare = casts.copy()

    def kind_of(address: int, block: Block) -> str:
        if (address, block["size"]) in gradients:
            return "gradient"
        files = " ".join({frame["filename"] for frame in block.get("frames") or ()})
        if "torch/optim/" in files and "torch/nn/" not in files:  # else it is a closure's
            return "update"
        if spare[block["size"]] > 0:
            spare[block["size"]] -= 1
            return "cast"
        again = "torch/utils/checkpoint.py" in files and any(
            frame["name"] in ("recompute_fn", "backward") and "checkpoint" in frame["filename"]
            for frame in block["frames"]
        )
        return "again" if again else "activation"

    live = {at: (kind_of(at, b) if at in freed else "steady", b) for at, b in before.items()}
    held: Counter[str] = Counter()
    for kind, block in live.values():
        held[kind] += block["size"]
    most, totals = held.copy(), [sum(held.values())]
    for entry in entries:
        if gone := live.pop(entry["addr"], None):
            held[gone[0]] -= gone[1]["size"]
            spare[gone[1]["size"]] += gone[0] == "cast"
        if entry["action"] == "alloc":
            live[entry["addr"]] = (kind := kind_of(entry["addr"], entry)), entry
            held[kind] += entry["size"]
            most[kind] = max(most[kind], held[kind])
            most["batch"] = max(most["batch"], held["activation"] + held["again"])
        totals.append(sum(held.values()))

    at_peak = dict(before)
    for entry in entries[: totals.index(max(totals))]:
        at_peak[entry["addr"]] = entry if entry["action"] == "alloc" else {}
    probe.lines, stride = by_line(at_peak.values(), places), -(-len(totals) // _POINTS)
    probe.over_step = [max(totals[at : at + stride]) for at in range(0, len(totals), stride)]
    probe.activations = most["batch"]
    probe.fixed = most["steady"] + most["gradient"] + most["cast"]
    return most["again"]
