"""Which way a copy went, and from what memory. Each backend says it in its own way."""

import re
from functools import lru_cache
from typing import Any

from nsysan._formats.pytorch.schema import Args, Label
from nsysan._formats.pytorch.values import integer
from nsysan._model.events import Direction, Memory

# "Memcpy HtoD (Pageable -> Device)"; on ROCm "(Host -> Device)", or once "CopyHostToDevice".
_NAME = re.compile(
    r"(?:Memcpy |Copy)([HDAP])(?:ost|evice)?[tT]o([HDAP])\w*(?: \(([a-z]+).*? -> ([a-z]+))?",
    re.IGNORECASE,
)
_MEMORY = {"pageable": Memory.PAGEABLE, "pinned": Memory.PINNED, "managed": Memory.MANAGED}
_DIRECTIONS = {
    (True, False): Direction.HOST_TO_DEVICE,
    (False, True): Direction.DEVICE_TO_HOST,
    (False, False): Direction.DEVICE_TO_DEVICE,
    (True, True): Direction.HOST_TO_HOST,
}
_HIP_KINDS = {1: Direction.HOST_TO_DEVICE, 2: Direction.DEVICE_TO_HOST}
MEMORIES = len(Memory)


def copy_code(name: Label, args: Args) -> int:
    """The direction times MEMORIES, plus the memory."""
    if args.copy_kind is not None:  # the cupti_monitor backend calls every copy "Memcpy"
        name = f"Memcpy {args.copy_kind} ({args.source} -> {args.target})"
    direction, memory = _kind(str(name))
    return direction * MEMORIES + memory


@lru_cache(maxsize=256)
def _kind(name: str) -> tuple[Direction, Memory]:
    if not (match := _NAME.match(name)):
        return Direction.UNKNOWN, Memory.UNKNOWN
    if match[1] == "P":
        return Direction.PEER, Memory.DEVICE
    direction = _DIRECTIONS[match[1] == "H", match[2] == "H"]
    host_side = match[4 if direction == Direction.DEVICE_TO_HOST else 3] or ""
    default = Memory.DEVICE if direction == Direction.DEVICE_TO_DEVICE else Memory.UNKNOWN
    return direction, _MEMORY.get(host_side.lower(), default)


def requested_direction(kind: Any) -> Direction:
    """From a call's `hipMemcpyKind`, if that crosses between host and device."""
    return _HIP_KINDS.get(integer(kind), Direction.UNKNOWN)
