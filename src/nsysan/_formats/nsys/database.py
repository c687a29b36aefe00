"""A read-only SQLite file: SQLAlchemy for the schema and small tables, ADBC for bulk columns."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import sqlalchemy as sa
from numpy.typing import DTypeLike

from nsysan._base import progress
from nsysan._base.arrays import Array
from nsysan._base.errors import NsysanError
from nsysan._formats.codes import Coder, Strings
from nsysan._formats.limits import MAX_SQLITE_VALUE, MIB
from nsysan._formats.nsys import plain
from nsysan._formats.nsys.files import read_only_uri
from nsysan._formats.nsys.plain import NULL, Values

Expression: TypeAlias = sa.ColumnElement[Any]
Column: TypeAlias = tuple[Expression, DTypeLike | Coder | Strings]

ROWID = sa.column("rowid", sa.Integer)
_NEVER_NULL = ("start", "end", "stream", "bytes")  # no stand-in for these would be true
_TOO_LONG = f"it holds a text of over {MAX_SQLITE_VALUE // MIB} MiB"
# Without ADBC's import, `gaps` on three steps takes 0.76 s for 0.89 (medians of 11 runs).
_ADBC_FROM_BYTES = 3 * 10**6
_BATCH_ROWS = 32_768
_TASK_ROWS = 250_000
_THREADS = min(8, os.cpu_count() or 1)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._failures():
            self.size = path.stat().st_size
        self._uri = read_only_uri(path)
        self._connection = self._connect()
        self._engine = sa.create_engine(
            "sqlite://", creator=lambda: self._connection, poolclass=sa.StaticPool
        )
        self._tables: dict[str, sa.TableClause] = {}
        self._row_spans: dict[str, range] = {}
        master = sa.table("sqlite_master", *map(sa.column, ("name", "type", "rootpage")))
        query = sa.select(master.c.name, master.c.rootpage)
        try:
            pages = dict(self.rows(query.where(master.c.type.in_(["table", "view"]))))
        except NsysanError:
            self.close()
            raise
        self.table_names = frozenset(name for name in pages if isinstance(name, str))
        # Views and virtual tables run the file's own code, which need never end.
        self._computed = {name for name, page in pages.items() if not page}

    def close(self) -> None:
        self._engine.dispose()
        self._connection.close()

    def table(self, name: str, *required: str) -> sa.TableClause | None:
        """The table, if it exists with these columns."""
        if name not in self.table_names:
            return None
        if name in self._computed:
            raise self.damaged(f"{name} is a view or a virtual table, which nsys never writes")
        if name not in self._tables:
            info = sa.func.pragma_table_info(name).table_valued("name")
            columns = [str(column) for (column,) in self.rows(sa.select(info.c.name))]
            self._tables[name] = sa.table(name, *map(sa.column, columns))
        table = self._tables[name]
        return table if all(column in table.c for column in required) else None

    def event_table(self, name: str, *required: str) -> sa.TableClause | None:
        """As `table`, for one that cannot be passed over without falsifying the result."""
        table = self.table(name)
        if table is not None and (missing := [c for c in required if c not in table.c]):
            raise self.damaged(f"table {name} has no column {missing[0]}")
        return table

    def rows(self, query: sa.Executable) -> list[Any]:
        with self._failures(), self._engine.connect() as connection:
            return list(connection.execute(query))

    def row_span(self, table: sa.TableClause) -> range:
        """The row ids, which bound the number of rows at no cost."""
        if table.name not in self._row_spans:
            self._row_spans[table.name] = self._read_row_span(table)
        return self._row_spans[table.name]

    def _read_row_span(self, table: sa.TableClause) -> range:
        ends = (sa.select(f(ROWID)).select_from(table) for f in (sa.func.min, sa.func.max))
        ((first, last),) = self.rows(sa.select(*(end.scalar_subquery() for end in ends)))
        if first is None:
            return range(0)
        if not (isinstance(first, int) and isinstance(last, int) and first <= last):
            raise self.damaged(f"the rows of {table.name} are out of order")
        return range(first, last + 1)

    def columns(
        self,
        table: sa.TableClause,
        wanted: Mapping[str, Column],
        where: Expression | None = None,
        spare: int = 0,
    ) -> dict[str, Array]:
        """Read columns in row order, with `spare` unset rows at the end. Texts become codes."""
        query = sa.select(*(e.label(name) for name, (e, _) in wanted.items())).select_from(table)
        if where is not None:
            query = query.where(where)
        tasks = self._plan(table, query.order_by(ROWID))
        kinds = {name: kind for name, (_, kind) in wanted.items()}
        types = [np.int32 if isinstance(k, Coder | Strings) else k for k in kinds.values()]
        # With a filter the number of rows is not known, and the columns grow in place.
        capacity = sum(count for count, _ in tasks) if where is None else 0
        out, size = [np.empty(capacity + spare, dtype) for dtype in types], 0

        def run(task: tuple[int, sa.Select[Any]]) -> list[list[Array]]:
            batches, left = [], task[0]
            for batch in self._batches(task[1], table.name, kinds):
                if (left := left - len(batch[0])) < 0:
                    raise self.damaged(f"the rows of {table.name} are out of order")
                batches.append(batch)
            progress.advance(task[0])
            return batches

        pool = ThreadPoolExecutor(_THREADS)
        try:
            for batches in (map if self.size < _ADBC_FROM_BYTES else pool.map)(run, tasks):
                first, size = size, size + sum(len(batch[0]) for batch in batches)
                for column, parts in zip(out, zip(*batches, strict=True), strict=False):
                    if size > len(column):
                        column.resize(size, refcheck=False)
                    np.concatenate(parts, out=column[first:size], casting="unsafe")
        finally:
            pool.shutdown(cancel_futures=True)
        for column in out:
            column.resize(size + spare, refcheck=False)
        return dict(zip(wanted, out, strict=True))

    def damaged(self, reason: str) -> NsysanError:
        return NsysanError(
            f"{self.path} is damaged: {reason}. Copy it again, or export it again from its report."
        )

    def _plan(
        self, table: sa.TableClause, query: sa.Select[Any]
    ) -> list[tuple[int, sa.Select[Any]]]:
        """Split a query by row id. Each part comes with the most rows that it can give."""
        span = self.row_span(table)
        if span.stop - span.start > self.size // 8:  # too sparse to index by
            ((count,),) = self.rows(sa.select(sa.func.count()).select_from(table))
            return [(count, query)]
        parts = [span[at : at + _TASK_ROWS] for at in range(0, len(span), _TASK_ROWS)]
        return [(len(part), query.where(ROWID.between(part[0], part[-1]))) for part in parts]

    def _batches(
        self, query: sa.Select[Any], table: str, kinds: Mapping[str, object]
    ) -> Iterator[list[Array]]:
        sql = str(query.compile(self._engine, compile_kwargs={"literal_binds": True}))
        if self.size < _ADBC_FROM_BYTES:
            batches = plain.batches(self._connection, sql, _BATCH_ROWS)
        else:
            from nsysan._formats.nsys import arrow

            batches = arrow.batches(self._uri, sql, _BATCH_ROWS)
        with self._failures():
            for batch in batches:
                pairs = zip(kinds.items(), batch, strict=True)
                yield [self._checked(table, name, kind, values) for (name, kind), values in pairs]

    def _checked(self, table: str, name: str, kind: object, values: Values) -> Array:
        integers, has_null, texts = values
        if isinstance(kind, Strings) and texts is not None:
            if max(map(len, texts)) > MAX_SQLITE_VALUE:
                raise self.damaged(_TOO_LONG)
            return np.asarray(kind.add_all(texts)[integers])
        if integers is None or texts is not None:
            raise self.damaged(f"a row of {table} has a {name} that is not an integer")
        if has_null and name in _NEVER_NULL:
            raise self.damaged(f"a row of {table} has no {name}")
        return kind.encode(integers) if isinstance(kind, Coder) else integers

    def _connect(self) -> sqlite3.Connection:
        with self._failures():
            connection = sqlite3.connect(self._uri, uri=True, check_same_thread=False)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_SQLITE_VALUE)
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        return connection

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sqlite3.Error, OSError, UnicodeError) as error:
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            if isinstance(cause, sqlite3.DataError):
                raise self.damaged(_TOO_LONG) from error
            raise self.damaged(str(cause).split("\n")[0][:200]) from error


def optional(table: sa.TableClause, name: str, default: int = NULL) -> Expression:
    """A column that older exports lack."""
    return table.c[name] if name in table.c else sa.literal(default)
