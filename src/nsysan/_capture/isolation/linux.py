"""The system calls that Python's `os` lacks. Each raises OSError."""

import ctypes
import os
import signal

_LIBC = ctypes.CDLL(None, use_errno=True)
_PARENT_DEATH_SIGNAL, _DROP_CAPABILITY, _SUBREAPER, _NO_NEW_PRIVILEGES = 1, 24, 36, 38


def call(function: str, *arguments: int | str | bytes | None) -> int:
    # As a plain int, an argument of a variadic function would have its upper half undefined.
    converted = [
        ctypes.c_long(each) if isinstance(each, int) else each and os.fsencode(each)
        for each in arguments
    ]
    result: int = getattr(_LIBC, function)(*converted)
    if result == -1:
        raise OSError(number := ctypes.get_errno(), f"{function}: {os.strerror(number)}")
    return result


def die_with_parent() -> None:
    call("prctl", _PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    call("prctl", _SUBREAPER, 1, 0, 0, 0)


def forgo_privileges() -> None:
    """Landlock and seccomp ask for this."""
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def drop_capability(number: int) -> None:
    call("prctl", _DROP_CAPABILITY, number, 0, 0, 0)
