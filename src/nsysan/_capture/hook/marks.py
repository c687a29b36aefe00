"""Write the marks of docs/inputs.md."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_char_p, c_uint16, c_uint32, c_uint64, c_void_p
from functools import partial
from typing import Any

from .injection import domain_functions

DOMAIN = "nsysan.v1"
TRIGGER = "record"
_MARK, _START, _END, _PUSH, _POP, _REGISTER, _CREATE = 1, 2, 3, 4, 5, 10, 12
_ASCII, _REGISTERED = 1, 3


#: A pointer to the attributes, which ctypes passes on without converting it.
Event = object


class RangeId(c_uint64):
    """As a result, a subclass stays in the form that `end` takes."""


class _Attributes(ctypes.Structure):
    """nvtxEventAttributes_t."""

    _fields_ = (
        ("version", c_uint16),
        ("size", c_uint16),
        ("category_colour_payload_type", c_uint32 * 5),
        ("payload", c_uint64),
        ("message_type", c_uint32),
        ("message", c_char_p),
    )


def _attributes(message: object, message_type: int = _ASCII) -> _Attributes:
    return _Attributes(3, ctypes.sizeof(_Attributes), message_type=message_type, message=message)


def event(kind: str, **fields: object) -> Event:
    """Build once, emit many times: the JSON costs more than the mark."""
    text = f"{kind} {json.dumps(fields, separators=(',', ':'))}" if fields else kind
    return ctypes.byref(_attributes(text.encode("ascii")))


def text_of(event: Any) -> bytes:
    text: bytes = event._obj.message
    return text


class Numbered:
    """The events `KIND {"n":N}`, without the cost of building one for each step."""

    def __init__(self, kind: str) -> None:
        self._attributes, self._text = _attributes(b""), kind.encode() + b' {"n":%d}'
        self._event = ctypes.byref(self._attributes)

    def at(self, n: int) -> Event:
        self._attributes.message = self._text % n
        return self._event


class MarkWriter:
    def __init__(self) -> None:
        at = domain_functions()
        if not all(at[i] for i in (_MARK, _START, _END, _PUSH, _POP, _REGISTER, _CREATE)):
            raise OSError("this nsys lacks NVTX domains")
        domain = CFUNCTYPE(c_void_p, c_char_p)(at[_CREATE])(DOMAIN.encode())

        def function(slot: int, result: type | None = None, kind: Any = PYFUNCTYPE) -> Any:
            """PYFUNCTYPE keeps the GIL: letting go of it would reorder the program's threads."""
            call = kind(result)(at[slot])
            call.argtypes = None  # checking them is a third of a mark's cost
            return partial(call, c_void_p.from_param(domain))

        self.mark: Callable[[Event], None] = function(_MARK)
        self.push: Callable[[Event], None] = function(_PUSH)
        self.pop: Callable[[], None] = function(_POP)
        self.start: Callable[[Event], RangeId] = function(_START, RangeId)
        self.end: Callable[[RangeId], None] = function(_END)
        self._register = function(_REGISTER, c_void_p)
        # nsys matches only registered strings against its trigger. These calls take seconds.
        trigger = self.registered(event(TRIGGER))
        self.start_recording: Callable[[], RangeId] = partial(
            function(_START, RangeId, CFUNCTYPE), trigger
        )
        self.stop_recording: Callable[[RangeId], None] = function(_END, None, CFUNCTYPE)

    def registered(self, plain: Event) -> Event:
        name = ctypes.cast(self._register(text_of(plain)), c_char_p)
        return ctypes.byref(_attributes(name, _REGISTERED))
