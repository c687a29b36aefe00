"""What Kineto says only in the names of events."""

import re

from nsysan._model.events import Direction, Memory, Role

AUTOGRAD = "autograd::engine::evaluate_function"
_COPY = re.compile(r"Memcpy (\w)to(\w)(?: \((.+?) -> (.+?)\))?")
_MEMORY = {"Pageable": Memory.PAGEABLE, "Pinned": Memory.PINNED, "Managed": Memory.MANAGED}
_DIRECTIONS = {
    (True, False): Direction.HOST_TO_DEVICE,
    (False, True): Direction.DEVICE_TO_HOST,
    (False, False): Direction.DEVICE_TO_DEVICE,
    (True, True): Direction.HOST_TO_HOST,
}
_TORCHS_ANNOTATION = re.compile(r"ProfilerStep#|enumerate\(Data(Loader|Pipe)\)#|Optimizer\.\w+#")
_OPERATOR = re.compile(r"::|Backward\w*$|^(nccl|gloo):|^(record_param_comms|detach_?)$")


def copy_kind(name: str) -> tuple[Direction, Memory]:
    """From a name such as "Memcpy HtoD (Pageable -> Device)"."""
    if not (match := _COPY.match(name)):
        return Direction.UNKNOWN, Memory.UNKNOWN
    if match[1] == "P":
        return Direction.PEER, Memory.DEVICE
    direction = _DIRECTIONS[match[1] == "H", match[2] == "H"]
    host_side = match[4 if direction == Direction.DEVICE_TO_HOST else 3] or ""
    default = Memory.DEVICE if direction == Direction.DEVICE_TO_DEVICE else Memory.UNKNOWN
    return direction, _MEMORY.get(host_side.removesuffix(" Static"), default)


def is_torchs_annotation(name: str) -> bool:
    return bool(_TORCHS_ANNOTATION.match(name))


def role(name: str, annotation: bool, old: bool) -> Role:
    """`old` traces file annotations under the operators' category."""
    if annotation:
        return Role.OPERATOR if name.startswith(("nccl:", "gloo:")) else Role.USER
    if is_torchs_annotation(name) or (old and not _OPERATOR.search(name)):
        return Role.USER
    return Role.OPERATOR
