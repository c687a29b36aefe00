"""Quantities as people read and type them."""

import re
from decimal import Decimal

_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9}
_TIME = re.compile(rf"\s*(-?\d{{0,18}}\.?\d{{1,18}})\s*({'|'.join(_NS)})\s*")


def parse_time(text: str) -> int | None:
    """Nanoseconds, or None if the text is not a number with a unit."""
    match = _TIME.fullmatch(text)
    return int(Decimal(match[1]) * _NS[match[2]]) if match else None


def duration(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(ns) >= size * 0.9995:
            return f"{figure(ns / size)} {unit}"
    return f"{ns:.0f} ns"


def instant(ns: int) -> str:
    """A time on the trace's clock, fine enough to find in a viewer."""
    return f"{ns / 1e9:.4f} s"


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale * 0.9995:
            return f"{figure(count / scale)} {unit}"
    return f"{count:.0f} B"


def figure(value: float) -> str:
    """Three significant digits, never an exponent."""
    if abs(value) >= 99.95 or value == 0:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if abs(value) >= 0.001 else f"{value:.6f}"


def percent(share: float) -> str:
    """Rounding never turns a little into nothing, or nearly all into all."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.095 or 0.99 < share < 1 else f"{share:.0%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
