"""Python samples: NVTX marks whose stacks are exported with `--include-json=true`."""

import html
import json
from dataclasses import replace

import numpy as np
import sqlalchemy as sa

from nsysan._formats.codes import Strings
from nsysan._formats.nsys.database import Column, Expression
from nsysan._formats.nsys.export import Export, split_thread, text_of
from nsysan._formats.stacks import RawFrame, Stacks, attach
from nsysan._model.events import NONE, Events

_KEY = "Python Periodic Sampling"
_FRAMES = '"Frames"'


def read_samples(export: Export, events: Events) -> None:
    """Only of the threads that `events` knows. Each sample stands for the period around it."""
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
    known = {(events.processes[t.process].pid, t.tid): at for at, t in enumerate(events.threads)}
    keys, which = np.unique(read["thread"], return_inverse=True)
    thread = np.array([known.get(split_thread(key), NONE) for key in keys.tolist()], np.int32)[
        which
    ]
    order = np.lexsort([read["start"], thread])
    order = order[thread[order] != NONE]
    time, thread, stack = read["start"][order], thread[order], read["stack"][order]
    same = thread[1:] == thread[:-1]
    if not same.any() or (period := int(np.median(np.diff(time)[same]))) < 2:
        return
    start, end = time - period // 2, time + period // 2
    middle = (time[1:] + time[:-1]) // 2
    near = same & (np.diff(time) < 2 * period)  # else the sampler itself was held up
    start[1:][near] = end[:-1][near] = middle[near]

    listed = texts.texts
    parsed = {code: _frames(listed[code]) for code in np.unique(stack).tolist()}
    names = export.texts(sorted({id_ for each in parsed.values() for f in each for id_ in f[:2]}))
    # Unescaped, as in &lt;module&gt;
    names = {id_: export.redactor.secrets(html.unescape(text)) for id_, text in names.items()}
    paths = (names.get(path, "") for each in parsed.values() for _, path, _ in each)
    stacks, frame = Stacks(events, paths), np.full(len(listed), NONE)
    for code, each in parsed.items():
        raw: list[RawFrame] = [(names.get(f, "(unnamed)"), names.get(p, ""), n) for f, p, n in each]
        frame[code] = stacks.add(raw)
    events.capture = replace(events.capture, sample_ns=period)
    attach(events, start, end, thread, frame[stack])


def _frames(text: str) -> list[tuple[int, int, int]]:
    """Function, file and line of each. A damaged stack is an empty one."""
    try:
        listed, _ = json.JSONDecoder().raw_decode(text.partition(":")[2].lstrip())
        found = [(each["Function"], each["File"], each["Line"]) for each in listed]
    except (ValueError, TypeError, KeyError, RecursionError):
        return []
    return found if all(type(n) is int and abs(n) < 2**62 for f in found for n in f) else []
