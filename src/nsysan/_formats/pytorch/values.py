"""Columns of numbers, however a file spells them. Each has a quick way for the usual spelling."""

from array import array
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from nsysan._base.arrays import Array
from nsysan._model.events import NONE

NO_TIME = -(2**63)
_LATEST_US = 4 * 10**15  # the year 2096; a start plus a duration still fits in int64
_SCALES = np.array([1000, 100, 10, 1])


def nanoseconds(microseconds: list[Any]) -> Array:
    """From the text of JSON values, exactly. NO_TIME for what is no time."""
    text = b" ".join(microseconds) + b" "
    if not text.translate(None, b"0123456789. "):
        codes = np.frombuffer(text, np.uint8)
        ends, points = np.flatnonzero(codes == ord(" ")), np.flatnonzero(codes == ord("."))
        decimals = np.zeros(len(ends), np.intp)
        having = slice(None) if len(points) == len(ends) else np.searchsorted(ends, points)
        decimals[having] = ends[having] - points - 1
        if microseconds and decimals.max() <= 3:
            digits = np.fromstring(text.replace(b".", b""), np.int64, sep=" ")
            scale = _SCALES[decimals]
            return np.where(digits < 1000 * _LATEST_US // scale, digits * scale, NO_TIME)
    return np.array([_nanoseconds(bytes(each)) for each in microseconds], np.int64)


def _nanoseconds(text: bytes) -> int:
    with suppress(ArithmeticError):
        if abs(value := Decimal(text.strip(b'"').decode(errors="replace"))) < _LATEST_US:
            return round(value * 1000)
    return NO_TIME


def integers(values: list[Any]) -> Array:
    """NONE for anything that is not a count."""
    try:
        found = np.frombuffer(array("q", values), np.int64)
    except (TypeError, OverflowError):
        return np.array([integer(value) for value in values], np.int64)
    return np.where((found >= 0) & (found < 2**62), found, NONE)


def integer(value: Any) -> int:
    if type(value) is str and value.isdecimal() and len(value) < 20:
        value = int(value)
    return int(value) if type(value) in (int, float) and 0 <= value < 2**62 else NONE
