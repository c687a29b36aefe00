"""Integer columns through `sqlite3`, for files that are read sooner than ADBC is imported."""

import sqlite3
from collections.abc import Iterator
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from nsysan._intervals import Array

NULL = -1


class Integers(NamedTuple):
    values: Array | None  # None if any is not an integer
    has_null: bool


def batches(connection: sqlite3.Connection, sql: str, rows: int) -> Iterator[list[Integers]]:
    cursor = connection.execute(sql)
    while batch := cursor.fetchmany(rows):
        yield [_integers(column) for column in zip(*batch, strict=True)]


def _integers(column: tuple[Any, ...]) -> Integers:
    types = set(map(type, column))
    if types - {int, NoneType}:
        return Integers(None, False)
    if NoneType in types:
        return Integers(np.array([NULL if v is None else v for v in column], np.int64), True)
    return Integers(np.array(column, np.int64), False)
