"""Columns through ADBC: three times as fast as `sqlite3`, but slow to import."""

import sqlite3
from collections.abc import Iterator

import adbc_driver_manager as adbc
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from nsysan._base.arrays import Array
from nsysan._formats.nsys.plain import NULL, Values


def batches(uri: str, sql: str, rows: int) -> Iterator[list[Values]]:
    """As `plain.batches`, errors included."""
    try:
        with (
            adbc_driver_sqlite.connect(uri) as database,
            adbc.AdbcConnection(database) as connection,
            adbc.AdbcStatement(connection) as statement,
        ):
            statement.set_options(**{"adbc.sqlite.query.batch_rows": str(rows)})
            statement.set_sql_query(sql)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                for batch in reader:
                    if batch.num_rows:
                        yield [_values(column) for column in batch.columns]
    except MemoryError:
        raise
    except (adbc.Error, pa.ArrowException) as error:
        raise sqlite3.DatabaseError(str(error)) from error


def _values(column: pa.Array) -> Values:
    if column.type == pa.string() and not column.null_count:
        coded = column.view(pa.binary()).dictionary_encode()  # SQLite does not check its UTF-8
        texts = [raw.decode(errors="replace") for raw in coded.dictionary.to_pylist()]
        return Values(_view(coded.indices, np.int32), texts=texts)
    if column.type != pa.int64():
        return Values(None)
    if not column.null_count:
        return Values(_view(column, np.int64))
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    present = bits[column.offset : column.offset + len(column)]
    return Values(np.where(present, _view(column, np.int64), NULL), True)


def _view(column: pa.Array, dtype: DTypeLike) -> Array:
    """`to_numpy` would import pandas and turn NULL into NaN."""
    return np.frombuffer(column.buffers()[1], dtype, column.offset + len(column))[column.offset :]
