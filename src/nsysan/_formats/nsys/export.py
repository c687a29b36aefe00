"""An export being read, with the ids met so far."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import sqlalchemy as sa

from nsysan._base.arrays import Array
from nsysan._base.redact import Redactor
from nsysan._formats.codes import Coder
from nsysan._formats.nsys.database import Database, Expression, optional
from nsysan._formats.nsys.plain import NULL

CUPTI = "CUPTI_ACTIVITY_KIND_"
ID_MASK = 0xFFFFFF  # a global id holds the thread in its low 24 bits, the process in the next 24
MARKS_IN_TEXT = -(2**32)  # name keys below this stand for texts that are not in StringIds
_SETTINGS = ("META_DATA_CAPTURE", "TARGET_INFO_SYSTEM_ENV", "META_DATA_EXPORT", "EXPORT_META_DATA")


class MarkedSamples(NamedTuple):
    """The hook's `stack` marks."""

    time: Array
    sampler: Array  # the global id of the thread that took each
    text: Array
    texts: list[str]


@dataclass
class Export:
    db: Database
    span: tuple[int, int] | None = None  # keep only the events that touch it
    zero: int = 0  # subtracted from times, where the export shifted them
    names: Coder = field(default_factory=Coder)
    threads: Coder = field(default_factory=Coder)
    streams: Coder = field(default_factory=Coder)
    literals: dict[str, int] = field(default_factory=dict)
    marked_samples: MarkedSamples | None = None

    @cached_property
    def redactor(self) -> Redactor:
        """Knows the secrets and names of the recorded program's environment."""
        tables = (self.db.table(name, "name", "value") for name in _SETTINGS)
        queries = (
            sa.select(text_of(t.c.name), text_of(t.c.value)) for t in tables if t is not None
        )
        return Redactor(row for query in queries for row in self.db.rows(query))

    def literal(self, text: str) -> int:
        """A name key for a text that has no string id."""
        return self.literals.setdefault(text, MARKS_IN_TEXT - len(self.literals))

    def times(self, table: sa.TableClause) -> dict[str, tuple[Expression, str]]:
        return {
            name: (table.c[name] - self.zero if self.zero else table.c[name], "int64")
            for name in ("start", "end")
        }

    def in_span(self, table: sa.TableClause) -> Expression | None:
        if self.span is None:
            return None
        first, last = (time + self.zero for time in self.span)
        return sa.and_(table.c.end >= first, table.c.start <= last)

    def texts(self, ids: list[int]) -> dict[int, str]:
        """Only the strings asked for: the table also holds the environment and the output."""
        table = self.db.event_table("StringIds", "id", "value")
        found: dict[int, str] = {}
        if table is None:
            return found
        for first in range(0, len(ids), 20_000):
            some = sa.bindparam(
                "ids", ids[first : first + 20_000], sa.Integer, literal_execute=True
            )
            query = sa.select(table.c.id, text_of(table.c.value)).where(table.c.id.in_(some))
            found.update(self.db.rows(query))
        return found


def text_of(column: Expression) -> Expression:
    return sa.func.coalesce(sa.cast(column, sa.Text), "")


def stream_key(table: sa.TableClause) -> Expression:
    """Process, device and stream in one integer: each column costs a pass through ADBC."""
    process = sa.func.coalesce(optional(table, "globalPid", 0), 0).bitwise_and(ID_MASK << 24)
    device = table.c.deviceId.bitwise_and(127).bitwise_lshift(32)
    stream = table.c.streamId.bitwise_and(0xFFFFFFFF)
    return process.bitwise_lshift(15).bitwise_or(device).bitwise_or(stream)


def split_stream(key: int) -> tuple[int, int, int]:
    """Process id, CUDA device and stream."""
    return (key >> 39) & ID_MASK, (key >> 32) & 127, key & 0xFFFFFFFF


def split_thread(key: int) -> tuple[int, int]:
    """Process id and thread id."""
    return ((key >> 24) & ID_MASK, key & ID_MASK) if key != NULL else (0, 0)
