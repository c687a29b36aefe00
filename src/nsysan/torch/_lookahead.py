"""Run an iterator one item ahead of its consumer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield each item once the next is made. An error comes after the items before it."""
    try:
        current = next(items)
    except StopIteration:
        return
    while True:
        try:
            upcoming = next(items)
        except StopIteration:
            break
        except Exception:
            yield current
            raise
        yield current
        current = upcoming
    yield current
