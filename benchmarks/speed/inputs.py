"""Long traces, made by laying a recording from tests/data end to end."""

import gzip
import json
import lzma
import re
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TextIO

DATA = Path(__file__).resolve().parents[2] / "tests" / "data"
KERNEL, RUNTIME = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"
PUSH_POP = 59
PAUSE_NS = 20_000


def repeated(db: sqlite3.Connection, copies: int) -> None:
    """Each copy comes one period later, with correlation ids of its own."""
    ((first, last),) = db.execute(
        f"SELECT min(start), max(end) FROM (SELECT start, end FROM {KERNEL} "
        f"UNION ALL SELECT start, end FROM NVTX_EVENTS WHERE eventType = {PUSH_POP})"
    )
    ((highest_id,),) = db.execute(f"SELECT max(correlationId) FROM {RUNTIME}")
    period = last - first + PAUSE_NS
    strides = {"start": period, "end": period, "correlationId": highest_id + 1}
    listed = "SELECT name FROM sqlite_master WHERE name GLOB 'CUPTI_ACTIVITY_KIND_*'"
    for table in [*(name for (name,) in db.execute(listed)), "NVTX_EVENTS", "OSRT_API"]:
        db.execute(f"DELETE FROM {table} WHERE start < ? OR end > ?", (first, last + PAUSE_NS))
        db.execute(f"CREATE TEMP TABLE tile AS SELECT * FROM {table} WHERE start <= {last}")
        columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
        moved = ", ".join(f'"{c}" + :n * {strides[c]}' if c in strides else c for c in columns)
        db.executemany(
            f"INSERT INTO {table} SELECT {moved} FROM tile", ({"n": n} for n in range(1, copies))
        )
        db.execute("DROP TABLE tile")
    longer = {"by": period * (copies - 1), "last": last}
    db.execute("UPDATE ANALYSIS_DETAILS SET duration = duration + :by", longer)
    db.execute(
        "UPDATE PROFILER_OVERHEAD SET start = start + :by, end = end + :by WHERE start > :last",
        longer,
    )


def with_ranges(db: sqlite3.Connection, copies: int, count: int, depth: int) -> None:
    """Add `count` ranges to the main thread, back to back, each `depth` levels deep."""
    repeated(db, copies)
    ((first, last, thread),) = db.execute(
        f"SELECT min(start), max(end), globalTid FROM NVTX_EVENTS WHERE eventType = {PUSH_POP}"
    )
    width = (last - first) // count
    db.executemany(
        "INSERT INTO NVTX_EVENTS (start, end, eventType, text, globalTid, domainId) "
        f"VALUES (?, ?, {PUSH_POP}, ?, {thread}, 0)",
        (
            (start + level, start + width - level, f"part {n % 97} level {level}")
            for n, start in enumerate(range(first, first + count * width, width))
            for level in range(depth)
        ),
    )


def repeated_json(file: TextIO, copies: int) -> None:
    """The same for `workers` as PyTorch Profiler recorded it, an event a line."""
    about = json.loads(gzip.decompress((DATA / "workers.pt.trace.json.gz").read_bytes()))
    events = about.pop("traceEvents")
    tile = [each for each in events if each["ph"] in ("X", "s", "f") and each["cat"] != "Trace"]
    period = max(e["ts"] + e.get("dur", 0) for e in tile) - min(e["ts"] for e in tile)
    period += PAUSE_NS / 1000
    file.write(json.dumps(about).removesuffix("}") + ', "traceEvents": [\n')
    for _ in range(copies - 1):
        file.writelines(json.dumps(event) + ",\n" for event in tile)
        for event in tile:
            event["ts"] = round(event["ts"] + period, 3)
            for owner in (event, event.get("args", {})):
                for key in owner.keys() & {"id", "correlation", "External id"}:
                    owner[key] += 10**6
    file.write(",\n".join(map(json.dumps, events)) + "\n]}\n")


# Name: the ending, and the number of copies.
JSON_INPUTS = {
    "pytorch": (".json", 130),
    "pytorch-tenth": (".json", 13),
    "pytorch-gzip": (".json.gz", 130),
}
# Name: the recording, and what is done to it.
INPUTS: dict[str, tuple[str, Callable[[sqlite3.Connection], None]]] = {
    "resnet": ("long-workers", partial(repeated, copies=322)),
    "launch-bound": ("tiny", partial(repeated, copies=910)),
    "resnet-tenth": ("long-workers", partial(repeated, copies=32)),
    "launch-bound-tenth": ("tiny", partial(repeated, copies=91)),
    "many-ranges": ("tiny", partial(with_ranges, copies=37, count=200_000, depth=1)),
    "deep-ranges": ("tiny", partial(with_ranges, copies=37, count=200, depth=1000)),
    "three-steps": ("workers", lambda db: None),
}


def build(name: str, folder: Path) -> Path:
    """The input of that name, made unless `folder` has it."""
    ending, copies = JSON_INPUTS.get(name, (".sqlite", None))
    if (path := folder / (name + ending)).exists():
        return path
    draft = path.with_suffix(".partial")
    if copies:
        opener = partial(gzip.open, compresslevel=6) if ending.endswith(".gz") else open
        with opener(draft, "wt") as file:
            repeated_json(file, copies)
        return draft.rename(path)
    recording, change = INPUTS[name]
    draft.write_bytes(lzma.decompress((DATA / f"{recording}.sqlite.xz").read_bytes()))
    with closing(sqlite3.connect(draft)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        change(db)
        db.commit()
    return draft.rename(path)


def counts(path: Path) -> list[int]:
    """The kernels and the CUDA calls."""
    if path.suffix == ".json":
        with path.open() as file:
            found = Counter(re.findall(r'"cat": "(\w+)"|$', line)[0] for line in file)
        return [found["kernel"], found["cuda_runtime"] + found["cuda_driver"]]
    return [rows(path, KERNEL), rows(path, RUNTIME)]


def rows(path: Path, table: str) -> int:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
