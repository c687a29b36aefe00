"""Trace Event JSON, which Perfetto opens. Arrow formats a batch at a time, so size is no limit."""

import gzip
import json
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nsysan._base.arrays import Array
from nsysan._render.timeline.batches import Batch
from nsysan._render.timeline.model import TONES

_CATEGORIES = {
    "steps": "step",
    "projected": "gpu_range",
    "kernels": "gpu_kernel",  # as "kernel", the file would pass for PyTorch Profiler's
    "copies": "gpu_copy",
    "idle": "idle",
    "ranges": "range",
    "calls": "cuda",
    "os": "os",
    "overhead": "overhead",
}
_FIRST_TRACK = 1000  # a track with its group's number would be shown as a main thread


def write(batches: Iterable[Batch], earliest_ns: int, file: BinaryIO) -> None:
    """Times are the trace's own, unless they begin below 0, where Perfetto would drop events."""
    shift = max(-earliest_ns, 0)
    groups: dict[str, int] = {}
    tracks: dict[tuple[str, str, int], int] = {}
    with gzip.GzipFile("", "wb", 1, file, mtime=0) as out:

        def name(what: str, text: str, **place: int) -> None:
            out.write(
                f"{_json({'ph': 'M', 'name': what, **place, 'args': {'name': text}})},\n".encode()
            )

        out.write(b'{"traceEvents":[\n')
        for batch in batches:
            if batch.group not in groups:
                groups[batch.group] = len(groups) + 1
                name("process_name", batch.group, pid=groups[batch.group])
            pid, key = groups[batch.group], (batch.group, batch.lane, batch.row)
            if key not in tracks:
                tracks[key] = _FIRST_TRACK + len(tracks)
                more = f" ({batch.row + 1})" if batch.row else ""
                name("thread_name", batch.lane + more, pid=pid, tid=tracks[key])
            out.write(_lines(batch, pid, tracks[key], shift))
        last = {"ph": "M", "name": "nsysan", "pid": 1, "args": {"shift_ns": shift}}
        out.write(f'{_json(last)}\n],"displayTimeUnit":"ns"}}\n'.encode())


def _lines(batch: Batch, pid: int, tid: int, shift: int) -> pa.Buffer:
    marks = batch.marks
    head = f'{{"ph":"X","cat":"{_CATEGORIES[batch.kind]}","pid":{pid},"tid":{tid},"ts":'
    times = [
        *_microseconds(marks.start + shift),
        ',"dur":',
        *_microseconds(marks.end - marks.start),
    ]
    flow = "flow_out" if batch.kind == "calls" else "flow_in"
    arrow = _optional(f',"{flow}":true,"bind_id":', batch.launch + 1, "")
    size = _optional(',"args":{"bytes":', marks.bytes, "}")
    lines = _join(head, *times, _naming(batch), arrow, size, "},\n")
    return lines.buffers()[2][: np.frombuffer(lines.buffers()[1], np.int64)[len(lines)]]


def _naming(batch: Batch) -> pa.Array:
    names = batch.names.listed()
    used, which = np.unique(batch.marks.tone * len(names) + batch.marks.name, return_inverse=True)
    texts = []
    for tone, name in (divmod(key, len(names)) for key in used.tolist()):
        short, full = names[name]
        if batch.kind == "idle":
            short, args = TONES[tone], {"call": short} if short else {}
        else:
            args = {"full_name": full} if full and batch.kind == "kernels" else {}
        texts.append(f',"name":{_json(short)}' + (f',"args":{_json(args)}' if args else ""))
    return pa.array(texts, pa.large_string()).take(which)


def _microseconds(ns: Array) -> list[pa.Array | str]:
    """Written from integers, so that no nanosecond is rounded away."""
    whole, rest = np.divmod(ns, 1000)
    return [_digits(whole), ".", pc.ascii_lpad(_digits(rest), 3, "0")]


def _optional(before: str, values: Array, after: str) -> pa.Array | str:
    """Nothing where the value is 0."""
    if not values.any():
        return ""
    return _join(before, _digits(values, values == 0), after).fill_null("")


def _digits(values: Array, missing: Array | None = None) -> pa.Array:
    return pa.array(values, mask=missing).cast(pa.large_string())


def _join(*parts: pa.Array | str) -> pa.Array:
    wide = [pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in (*parts, "")]
    return pc.binary_join_element_wise(*wide)


def _json(value: object) -> str:
    """A lone surrogate, which no reader takes, becomes a question mark."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace").decode()
