"""Integer columns through ADBC: three times as fast as `sqlite3`, but slow to import."""

import sqlite3
from collections.abc import Iterator

import adbc_driver_manager as adbc
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from nsysan._readers.nsys.integers import NULL, Integers


def batches(uri: str, sql: str, rows: int) -> Iterator[list[Integers]]:
    """As `integers.batches`, errors included."""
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
                        yield [_integers(column) for column in batch.columns]
    except MemoryError:
        raise
    except (adbc.Error, pa.ArrowException) as error:
        raise sqlite3.DatabaseError(str(error)) from error


def _integers(column: pa.Array) -> Integers:
    """View the buffers directly: `to_numpy` would import pandas and turn NULL into NaN."""
    if column.type != pa.int64():
        return Integers(None, False)
    present, data = column.buffers()
    values = np.frombuffer(data, np.int64, len(column), column.offset * 8)
    if not column.null_count:
        return Integers(values, False)
    bits = np.unpackbits(np.frombuffer(present, np.uint8), bitorder="little")
    return Integers(np.where(bits[column.offset : column.offset + len(column)], values, NULL), True)
