"""Write the marks of docs/marks.md."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_char_p, c_uint16, c_uint32, c_uint64, c_void_p
from functools import partial

from .injection import domain_functions

DOMAIN = "nsysan.v1"
TRIGGER = "record"
_MARK, _START, _END, _PUSH, _POP, _REGISTER, _CREATE = 1, 2, 3, 4, 5, 10, 12
_ASCII, _REGISTERED = 1, 3


class Event(ctypes.Structure):
    """nvtxEventAttributes_t."""

    _fields_ = (
        ("version", c_uint16),
        ("size", c_uint16),
        ("category_colour_payload_type", c_uint32 * 5),
        ("payload", c_uint64),
        ("message_type", c_uint32),
        ("message", c_char_p),
    )


def event(kind: str, **fields: object) -> Event:
    """Build once, emit many times: the JSON costs more than the mark."""
    text = f"{kind} {json.dumps(fields, separators=(',', ':'))}" if fields else kind
    return Event(3, ctypes.sizeof(Event), message_type=_ASCII, message=text.encode("ascii"))


class Numbered:
    """The events `KIND {"n":N}`, without the cost of building one for each step."""

    def __init__(self, kind: str) -> None:
        self._event, self._text = event(kind), kind.encode() + b' {"n":%d}'

    def at(self, n: int) -> Event:
        self._event.message = self._text % n
        return self._event


class Marks:
    def __init__(self) -> None:
        at = domain_functions()
        if not all(at[i] for i in (_MARK, _START, _END, _PUSH, _POP, _REGISTER, _CREATE)):
            raise OSError("this nsys lacks NVTX domains")
        domain = CFUNCTYPE(c_void_p, c_char_p)(at[_CREATE])(DOMAIN.encode())
        pointer = ctypes.POINTER(Event)
        # PYFUNCTYPE keeps the GIL: letting go of it would reorder the program's threads.
        self.mark: Callable[[Event], None] = partial(
            PYFUNCTYPE(None, c_void_p, pointer)(at[_MARK]), domain
        )
        self.push: Callable[[Event], None] = partial(
            PYFUNCTYPE(None, c_void_p, pointer)(at[_PUSH]), domain
        )
        self.pop: Callable[[], None] = partial(PYFUNCTYPE(None, c_void_p)(at[_POP]), domain)
        self.start: Callable[[Event], int] = partial(
            PYFUNCTYPE(c_uint64, c_void_p, pointer)(at[_START]), domain
        )
        self.end: Callable[[int], None] = partial(
            PYFUNCTYPE(None, c_void_p, c_uint64)(at[_END]), domain
        )
        # nsys matches only registered strings against its trigger. These calls take seconds.
        name = CFUNCTYPE(c_void_p, c_void_p, c_char_p)(at[_REGISTER])(domain, TRIGGER.encode())
        trigger = Event(
            3, ctypes.sizeof(Event), message_type=_REGISTERED, message=ctypes.cast(name, c_char_p)
        )
        self.start_recording: Callable[[], int] = partial(
            CFUNCTYPE(c_uint64, c_void_p, pointer)(at[_START]), domain, trigger
        )
        self.stop_recording: Callable[[int], None] = partial(
            CFUNCTYPE(None, c_void_p, c_uint64)(at[_END]), domain
        )
