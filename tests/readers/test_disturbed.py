"""Recordings whose events are shifted, dropped and cut give a result or a clear error.

NSYSAN_FUZZ=N runs N seeds, and NSYSAN_FUZZ_FROM the first of them.
"""

import gzip
import json
import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from readers.test_fuzz import SEEDS, analyse

RECORDINGS = [
    *("checkpoint", "d2h", "graph", "graph-nodes", "item", "log-then-copy", "malloc", "mid-sync"),
    *("rank1", "sleep", "starved", "streams", "two-processes", "whole-no-nvtx", "workers"),
    *("marks-v1-loader", "marks-v1-samples", "nccl-rank0", "scaler"),
]
KERNELS, CALLS, RANGES = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"
GPU = [KERNELS, *(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("MEMCPY", "MEMSET", "GRAPH_TRACE"))]
HOST = [CALLS, RANGES, "OSRT_API"]
GROUPS = [[KERNELS], GPU, GPU[1:], [CALLS], [RANGES], [*GPU, CALLS], HOST, GPU + HOST]
TABLE_OF = {"kernel": KERNELS, "gpu_memcpy": GPU[1], "gpu_memset": GPU[2], "cuda_runtime": CALLS}


def shift(rng, first, last):
    by = rng.choice([-1, 1]) * rng.choice([5_000, 80_000, 2 * 10**6, 10**8])
    since = rng.choice([0, rng.randint(first, last)])
    return f"UPDATE {{}} SET start = start + {by}, end = end + {by} WHERE start >= {since}"


def drop(rng, first, last):
    share = rng.choice([2, 30, 90, 99, 100])
    return f"DELETE FROM {{}} WHERE (rowid * {rng.randrange(10**6)} % 1009) % 100 < {share}"


def cut(rng, first, last):
    start = rng.randint(first, last)
    end = start + (last - first) // rng.choice([1, 3, 10, 100])
    return f"DELETE FROM {{}} WHERE start {rng.choice(['', 'NOT'])} BETWEEN {start} AND {end}"


def tables(db, wanted):
    return [name for (name,) in db.execute("SELECT name FROM sqlite_master") if name in wanted]


def disturb(path, rng):
    with closing(sqlite3.connect(path)) as db, db:
        (span,) = db.execute(f"SELECT min(start), max(end) FROM {CALLS}")
        if tables(db, [RANGES]) and rng.random() < 0.5:  # then the steps come from the kernels
            db.execute(f"DELETE FROM {RANGES}")
        for change in rng.choices([shift, drop, cut], k=rng.choice([1, 1, 2, 3])):
            statement = change(rng, *span)
            for table in tables(db, rng.choice(GROUPS)):
                db.execute(statement.format(table))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_disturbed_recording_never_ends_in_a_traceback(recorded, tmp_path, seed):
    path = shutil.copy(recorded(RECORDINGS[seed % len(RECORDINGS)]), tmp_path)
    disturb(path, random.Random(seed))
    if not analyse(path):  # It asserts that the totals add up.
        with closing(sqlite3.connect(path)) as db:
            left = [db.execute(f"SELECT * FROM {each}").fetchone() for each in tables(db, GPU)]
        assert not any(left), "It was refused, though it has GPU work."


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 5])
def test_nor_does_a_disturbed_pytorch_trace(recorded, tmp_path, seed):
    name = ["baseline.pt.trace", "workers.pt.trace", "marks-v1-loader.pt.trace"][seed % 3]
    document = json.loads(gzip.decompress(recorded(name).read_bytes()))
    events = [each for each in document["traceEvents"] if each["ph"] == "X"]
    with closing(sqlite3.connect(times := tmp_path / "times")) as db, db:
        for table in [*TABLE_OF.values(), RANGES]:
            db.execute(f"CREATE TABLE {table} (start, end, event)")
        for at, each in enumerate(events):
            table, time = TABLE_OF.get(each.get("cat"), RANGES), round(each["ts"] * 1000)
            db.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", (time, time, at))
    disturb(times, random.Random(seed))
    with closing(sqlite3.connect(times)) as db:
        left = [
            row for each in tables(db, GPU + HOST) for row in db.execute(f"SELECT * FROM {each}")
        ]
    kept = [events[at] | {"ts": start / 1000} for start, _, at in left]
    (path := tmp_path / "trace.json").write_text(json.dumps(document | {"traceEvents": kept}))
    assert analyse(path) or not any(each.get("cat") == "kernel" for each in kept)


def test_a_replay_copes_with_kernels_that_end_before_their_launch(trace):
    # Too few are early for the clock to be set right.
    for launch in range(10**6, 10**8, 10**6):
        early = 80_000 if launch == 10**6 else -10_000
        trace.kernel(launch - early, launch - early + 5000, launch=(launch, launch + 5000))
        trace.range(f"step {launch}", launch - 10**5, launch + 8 * 10**5)
    assert trace.capture_range().open().predict(kernel_speedup=2).replayed_steps
