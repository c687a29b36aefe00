"""Python samples: the hook's `stack` marks, or else those of nsys's own sampler.

The stacks of the latter are exported only with `--include-json=true`.
"""

import html
import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import sqlalchemy as sa

from nsysan._base.arrays import Array
from nsysan._formats.codes import Strings
from nsysan._formats.marks import MarkReader
from nsysan._formats.nsys.database import Column, Expression
from nsysan._formats.nsys.export import ID_MASK, Export, MarkedSamples, split_thread, text_of
from nsysan._formats.stacks import MarkedStacks, RawFrame, Stacks, attach
from nsysan._model.events import NONE, Events

_KEY = "Python Periodic Sampling"
_FRAMES = '"Frames"'


def read_samples(export: Export, events: Events) -> None:
    if export.marked_samples and len(export.marked_samples.time):
        _read_marked(export.marked_samples, export.span, events)
    else:
        _read_native(export, events)


def _read_marked(marked: MarkedSamples, span: tuple[int, int] | None, events: Events) -> None:
    rows = (marked.time >= span[0]) & (marked.time <= span[1]) if span else slice(None)
    codes, which = np.unique(marked.text[rows], return_inverse=True)
    parsed = [MarkReader.sample(marked.texts[code]) for code in codes.tolist()]
    thread = np.array([(id_ or 0) & ID_MASK for id_, _ in parsed], np.int64)[which]
    stacks = MarkedStacks(events)

    def frames_of(used: list[int]) -> list[int]:
        return [stacks.add(parsed[each][1]) for each in used]

    _attach(events, marked.time[rows], marked.sampler[rows] & ~ID_MASK | thread, which, frames_of)


def _read_native(export: Export, events: Events) -> None:
    table = export.db.table("NVTX_EVENTS", "start", "globalTid", "jsonText")
    if table is None:
        return
    texts, json_text = Strings(), table.c.jsonText
    frames = sa.func.substr(json_text, sa.func.instr(json_text, _FRAMES))
    wanted: dict[str, Column] = {
        "start": export.times(table)["start"],
        "thread": (table.c.globalTid, "int64"),
        "stack": (text_of(frames), texts),
    }
    where: Expression = sa.func.instr(json_text, _KEY) > 0
    if export.span:
        where &= table.c.start.between(export.span[0] + export.zero, export.span[1] + export.zero)
    read = export.db.columns(table, wanted, where)

    def frames_of(used: list[int]) -> list[int]:
        listed = texts.texts
        parsed = [_frames(listed[code]) for code in used]
        names = export.texts(sorted({id_ for each in parsed for f in each for id_ in f[:2]}))
        # Unescaped, as in &lt;module&gt;
        names = {id_: export.redactor.secrets(html.unescape(text)) for id_, text in names.items()}
        raw: list[list[RawFrame]] = [
            [(names.get(f, "(unnamed)"), names.get(p, ""), n) for f, p, n in each]
            for each in parsed
        ]
        stacks = Stacks(events, (path for each in raw for _, path, _ in each))
        return list(map(stacks.add, raw))

    _attach(events, read["start"], read["thread"], read["stack"], frames_of)


def _attach(
    events: Events,
    time: Array,
    thread_id: Array,
    stack: Array,
    frames_of: Callable[[list[int]], list[int]],
) -> None:
    """Only of the threads that `events` knows. Each sample stands for the period around it."""
    known = {(events.processes[t.process].pid, t.tid): at for at, t in enumerate(events.threads)}
    keys, which = np.unique(thread_id, return_inverse=True)
    index = np.array([known.get(split_thread(key), NONE) for key in keys.tolist()], np.int32)
    thread = index[which]
    order = np.lexsort([time, thread])
    order = order[thread[order] != NONE]
    time, thread, stack = time[order], thread[order], stack[order]
    same = thread[1:] == thread[:-1]
    if not same.any() or (period := int(np.median(np.diff(time)[same]))) < 2:
        return
    start, end = time - period // 2, time + period // 2
    middle = (time[1:] + time[:-1]) // 2
    near = same & (np.diff(time) < 2 * period)  # else the sampler itself was held up
    start[1:][near] = end[:-1][near] = middle[near]
    used, which = np.unique(stack, return_inverse=True)
    events.capture = replace(events.capture, sample_ns=period)
    attach(events, start, end, thread, np.array(frames_of(used.tolist()))[which])


def _frames(text: str) -> list[tuple[int, int, int]]:
    """Function, file and line of each. A damaged stack is an empty one."""
    try:
        listed, _ = json.JSONDecoder().raw_decode(text.partition(":")[2].lstrip())
        found = [(each["Function"], each["File"], each["Line"]) for each in listed]
    except (ValueError, TypeError, KeyError, RecursionError):
        return []
    return found if all(type(n) is int and abs(n) < 2**62 for f in found for n in f) else []
