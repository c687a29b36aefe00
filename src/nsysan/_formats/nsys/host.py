"""CUDA calls, OS calls and overhead."""

import re

import numpy as np
import sqlalchemy as sa

from nsysan._base.arrays import Array
from nsysan._formats.nsys.database import Column, Expression, optional
from nsysan._formats.nsys.export import CUPTI, Export
from nsysan._model.events import OsCalls, Overheads, Spans, Wait
from nsysan._model.names import is_full_queue, is_loading

_REQUIRED = ("start", "end", "globalTid", "nameId")
# Symbols that give a wait away, and how far up the stack to look. Later rows win.
_STACKS = [
    (Wait.PEER, 12, r"c10d::.{0,80}Work.{0,40}::wait|gloo::|TCPStore::|MPI_"),
    (Wait.AUTOGRAD, 4, "ReadyQueue::pop"),
    (Wait.GIL, 3, "PyEval_RestoreThread|PyEval_AcquireThread|take_gil|PyGILState_Ensure"),
]
_INTERPRETER = re.compile(r"(^|/)(lib)?python[\d.]*t?(\.so[\d.]*)?$")
_LOOK_UP, _NOTABLE_NS = "cuKernelGetName", 20_000
_GIL_CALL = "pthread_cond_timedwait"
_CUDAS_OWN_TYPES = (2, 6, 7)  # JIT, module loading, lazy function loading
_COMMAND_BUFFER_FULL = 8


def read_calls(export: Export) -> tuple[Spans, Array]:
    """The calls, and the correlation id of each."""
    table = export.db.event_table(CUPTI + "RUNTIME", *_REQUIRED)
    if table is None:
        return Spans.empty(), np.zeros(0, np.int64)
    wanted = _span_columns(export, table) | {"id": (optional(table, "correlationId"), "int64")}
    filters = [
        each for each in (export.in_span(table), _telling(export, table)) if each is not None
    ]
    read = export.db.columns(table, wanted, sa.and_(*filters) if filters else None)
    correlation = read.pop("id")
    return Spans(**read), correlation


def _telling(export: Export, calls: sa.TableClause) -> Expression | None:
    """CUDA 13 looks up a kernel's name before each launch. That is two calls in five."""
    if (strings := export.db.table("StringIds", "id", "value")) is None:
        return None
    found = export.db.rows(sa.select(strings.c.id).where(strings.c.value == _LOOK_UP).limit(1))
    if not found or not isinstance(id_ := found[0][0], int):
        return None
    return sa.or_(calls.c.nameId.bool_op("IS NOT")(id_), calls.c.end - calls.c.start >= _NOTABLE_NS)


def read_os_calls(export: Export) -> OsCalls:
    table = export.db.event_table("OSRT_API", *_REQUIRED)
    if table is None:
        return OsCalls.empty()
    wanted = _span_columns(export, table) | {"stack": (optional(table, "callchainId"), "int64")}
    read = export.db.columns(table, wanted, export.in_span(table))
    stack = read.pop("stack")
    wait = _waits(export, stack)
    wait[(wait == Wait.UNKNOWN) & _timed_by_python(export, stack, read["name"])] = Wait.GIL
    return OsCalls(wait=wait, **read)


def read_overheads(export: Export) -> Overheads:
    parts = []
    for name in ("PROFILER_OVERHEAD", CUPTI + "OVERHEAD"):
        if (table := export.db.table(name, *_REQUIRED)) is None:
            continue
        wanted = _span_columns(export, table) | {"type": (optional(table, "overheadType"), "int64")}
        read = export.db.columns(table, wanted, export.in_span(table))
        kind = read.pop("type")
        keys = np.array(export.names.keys, np.int64)[read["name"]]
        texts = export.texts(np.unique(keys).tolist())
        # Older exports give no type, only a name.
        loading = np.isin(keys, [key for key, text in texts.items() if is_loading(text)])
        full = np.isin(keys, [key for key, text in texts.items() if is_full_queue(text)])
        part = Overheads(by_profiler=~(loading | np.isin(kind, _CUDAS_OWN_TYPES)), **read)
        parts.append(part[~full & (kind != _COMMAND_BUFFER_FULL)])
    return Overheads.concatenate(parts)


def _span_columns(export: Export, table: sa.TableClause) -> dict[str, Column]:
    return {
        **export.times(table),
        "thread": (table.c.globalTid, export.threads),
        "name": (table.c.nameId, export.names),
    }


def _waits(export: Export, stack: Array) -> Array:
    wait = np.full(len(stack), Wait.UNKNOWN, np.int8)
    frames = export.db.table("OSRT_CALLCHAINS", "id", "symbol", "stackDepth")
    if frames is None:
        return wait
    distinct = export.db.rows(sa.select(frames.c.symbol).distinct())
    texts = export.texts([id_ for (id_,) in distinct if isinstance(id_, int)])
    symbols = [
        [id_ for id_, text in texts.items() if re.search(pattern, text)]
        for _, _, pattern in _STACKS
    ]
    if not any(symbols):
        return wait
    wanted: dict[str, Column] = {c: (frames.c[c], "int64") for c in ("id", "symbol", "stackDepth")}
    known = frames.c.symbol.in_([id_ for ids in symbols for id_ in ids])
    read = export.db.columns(frames, wanted, known)
    for (kind, depth, _), ids in zip(_STACKS, symbols, strict=True):
        telling = np.isin(read["symbol"], ids) & (read["stackDepth"] <= depth)
        wait[np.isin(stack, read["id"][telling])] = kind
    return wait


def _timed_by_python(export: Export, stack: Array, name: Array) -> Array:
    """Stacks without symbols still have modules. The interpreter makes this call for the GIL."""
    frames = export.db.table("OSRT_CALLCHAINS", "id", "module", "stackDepth")
    if frames is None:
        return np.zeros(len(stack), bool)
    wanted: dict[str, Column] = {c: (frames.c[c], "int64") for c in ("id", "module")}
    callers = export.db.columns(frames, wanted, frames.c.stackDepth == 1)
    keys = export.names.keys
    texts = export.texts([*keys, *set(callers["module"].tolist())])
    modules = [id_ for id_, text in texts.items() if _INTERPRETER.search(text)]
    timed = np.array([texts.get(key) == _GIL_CALL for key in keys], bool)[name]
    return np.asarray(timed & np.isin(stack, callers["id"][np.isin(callers["module"], modules)]))
