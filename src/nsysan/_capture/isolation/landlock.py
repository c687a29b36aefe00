"""Have Landlock restrict this process and all that it starts."""

import os
import struct
from contextlib import suppress

from nsysan._capture.isolation import linux
from nsysan._capture.isolation.terms import SHARED_MEMORY

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446
_WRITE_FILE, _MAKE_AND_REMOVE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_OWN_SIGNALS_ONLY = 1 << 1
_SYS_ADMIN, _PERFMON = 21, 38


def forbid_writes(but: list[str]) -> None:
    """CUDA needs to write to the GPU's devices and to /proc."""
    version = _version()
    to_files = _WRITE_FILE | _TRUNCATE * (version >= 3)
    every = to_files | _MAKE_AND_REMOVE | _MOVE * (version >= 2)
    grants = dict.fromkeys(filter(os.path.isdir, [*but, SHARED_MEMORY]), every)
    _restrict(every, grants | {"/dev": to_files, "/proc": to_files}, version >= 6)


def hide_environments() -> None:
    """Under any ruleset a process cannot read the environment of those outside it."""
    _restrict(_MOVE, {"/": _MOVE}, own_signals_only=False)  # This one forbids nothing else.
    for capability in (_SYS_ADMIN, _PERFMON):  # With either, root still could.
        with suppress(OSError):
            linux.drop_capability(capability)


def _version() -> int:
    try:
        return linux.call("syscall", _CREATE, None, 0, 1)
    except OSError as error:
        raise OSError(error.errno, "the kernel does not offer it") from error


def _restrict(rights: int, grants: dict[str, int], own_signals_only: bool) -> None:
    settings = struct.pack("QQQ", rights, 0, _OWN_SIGNALS_ONLY * own_signals_only)
    ruleset = linux.call("syscall", _CREATE, settings, len(settings), 0)
    for path, granted in grants.items():
        folder = os.open(path, os.O_PATH)
        linux.call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", granted, folder), 0)
        os.close(folder)
    linux.forgo_privileges()
    linux.call("syscall", _RESTRICT, ruleset, 0)
    os.close(ruleset)
