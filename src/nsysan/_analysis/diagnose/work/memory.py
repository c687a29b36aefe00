"""What the GPU's memory holds, and what else would fit."""

from nsysan._capture.hook.probe.record import Probe
from nsysan._results.work import MemoryLine, MemoryPart, MemoryUse

_LEAST_USABLE, _MOST_USABLE = 0.85, 0.9
_DIGITS = 3
_PARTS = ("weights", "gradients", "optimizer_state", "activations")


def find_memory(probe: Probe, batch: int | None) -> MemoryUse:
    parts = [MemoryPart(n, size) for n in _PARTS if (size := getattr(probe, n)) is not None]
    return MemoryUse(
        probe.peak,
        probe.reserved,
        probe.total,
        parts or None,
        [MemoryLine(*each) for each in probe.lines] if probe.lines else None,
        probe.over_step,
        probe.growth,
        batch,
        _largest_batch(probe, batch),
    )


def _usable(probe: Probe) -> float:
    """The rest is lost between the allocator's blocks: more in a job that loses much already."""
    used = probe.peak / probe.reserved if probe.peak and probe.reserved else 0
    return min(max(used, _LEAST_USABLE), _MOST_USABLE)


def spare_bytes(probe: Probe) -> float | None:
    return _usable(probe) * probe.room - probe.peak if probe.room and probe.peak else None


def _largest_batch(probe: Probe, batch: int | None) -> int | None:
    if not (batch and probe.room and probe.fixed and probe.activations):
        return None
    each = (probe.activations + probe.beyond) / batch
    fits = int((_usable(probe) * probe.room - probe.fixed) / each)
    return max(fits - fits % 10 ** max(len(str(fits)) - _DIGITS, 0), batch)
