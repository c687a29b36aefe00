"""Columns through `sqlite3`, for files that are read sooner than ADBC is imported."""

import sqlite3
from collections.abc import Iterator
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from nsysan._base.arrays import Array

NULL = -1


class Values(NamedTuple):
    """One column of a batch of rows."""

    integers: Array | None  # None if the column is neither all integers nor all text
    has_null: bool = False
    texts: list[str] | None = None  # what the integers point into, for a column of text


def batches(connection: sqlite3.Connection, sql: str, rows: int) -> Iterator[list[Values]]:
    cursor = connection.execute(sql)
    while batch := cursor.fetchmany(rows):
        yield [_values(column) for column in zip(*batch, strict=True)]


def _values(column: tuple[Any, ...]) -> Values:
    types = set(map(type, column))
    if types == {str}:
        return Values(np.arange(len(column)), texts=list(column))
    if types - {int, NoneType}:
        return Values(None)
    if NoneType in types:
        return Values(np.array([NULL if v is None else v for v in column], np.int64), True)
    return Values(np.array(column, np.int64))
