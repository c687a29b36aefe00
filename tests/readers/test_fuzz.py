"""Damaged traces give a sound result or a clear refusal, never anything else.

NSYSAN_FUZZ=N runs N seeds of each kind, and NSYSAN_FUZZ_FROM the first of them.
"""

import gzip
import json
import os
import random
import re
import sqlite3
from contextlib import closing

import pytest
from support import kineto
from support.schema import COLUMNS
from support.timelines import totals, training

import nsysan
from nsysan._base.errors import NsysanError
from nsysan._formats.nsys import database

FIRST = int(os.environ.get("NSYSAN_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("NSYSAN_FUZZ", "25")))
NUMBERS = [0, 1, -1, 2, 7, 59, 75, 1000, 150_000, 2**24, 2**31, 2**32, 2**50, -(2**50), 2**63 - 1]
TEXTS = ["", "7", "step 1", "get batch", "cudaFree", "munmap", "nccl", "\x1b[2J\0", "nsysan.v1"]
ODD = [None, None, 1.5, 1e300, -(2**63), *NUMBERS, *TEXTS]


def analyse(path):
    """False if it was refused."""
    try:
        trace = nsysan.open(path)
        for window in (None, "gpu"):
            for device in trace.gaps(window=window).devices:
                assert min(totals(device)) >= 0
                assert sum(totals(device)) == device.end_ns - device.start_ns
                assert sum(device.causes.values()) == device.idle_ns
        for device in trace.overlap().devices:
            assert 0 <= device.memcpy_hidden_ns <= device.memcpy_ns
        for result in (trace.steps(), trace.diagnose()):
            json.dumps(result.to_dict(), allow_nan=False)
    except NsysanError:
        return False
    return True


def damage_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 20])):
        at = rng.choice([i for i in rng.sample(range(len(data)), 200) if data[i]] or [0])
        data[at] = rng.choice([rng.randrange(256), data[at] ^ 1, *b'0,"[}\\'])
    return data[: rng.randrange(len(data))] if rng.random() < 0.05 else data


def values_of_an_export(trace, tmp_path, seed):
    rng = random.Random(seed)
    path = training(trace, steps=rng.choice([1, 3, 6])).write()
    with closing(sqlite3.connect(path)) as db, db:
        for _ in range(rng.choice([1, 2, 6])):
            table = rng.choice(list(COLUMNS))
            column = rng.choice([c for c in COLUMNS[table] if (table, c) != ("StringIds", "id")])
            rows = f"rowid % {rng.choice([1, 2, 3, 7])} = 0"
            change = rng.random()
            if change < 0.15:
                db.execute(f"DELETE FROM {table} WHERE {rows}")
            elif change < 0.5 and "end" in COLUMNS[table]:
                by = rng.choice([1000, 30_000, 200_000, 10**10]) * rng.choice([-1, 1])
                moved = rng.choice(["start = start + :by, end = end + :by", "end = end + :by"])
                db.execute(f"UPDATE {table} SET {moved} WHERE {rows}", {"by": by})
            else:
                value = rng.choice([*ODD, b"\xff\0"])
                db.execute(f'UPDATE {table} SET "{column}" = ? WHERE {rows}', [value])
    return path


def bytes_of_an_export(trace, tmp_path, seed):
    path = training(trace).write()
    path.write_bytes(damage_bytes(path.read_bytes(), random.Random(seed)))
    return path


def values_of_a_json_trace(trace, tmp_path, seed):
    rng = random.Random(seed)
    events = kineto.training(steps=rng.choice([1, 3, 6]))
    about = {
        "baseTimeNanoseconds": 10**18,
        "distributedInfo": {"rank": 0},
        "deviceProperties": [{"id": 0, "name": "GPU"}],
    }
    parts = [about, *about["deviceProperties"], *events, *(event["args"] for event in events)]
    for part in rng.choices([part for part in parts if part], k=rng.choice([1, 5, 40])):
        key = rng.choice([*part, "args"])
        if rng.random() < 0.2:
            part.pop(key, None)
        else:
            part[key] = rng.choice([*ODD, True, [], [[1]], {}, "\ud800", 10**40, float("nan")])
    return kineto.write(tmp_path / "t.json", kineto.document(*events, **about))


def bytes_of_a_json_trace(trace, tmp_path, seed):
    data = kineto.document(*kineto.training()).encode()
    if seed % 3 == 1:  # other damage nearly always breaks the syntax
        rng, data = random.Random(seed), bytearray(data)
        for digit in rng.sample(list(re.finditer(rb"\d", data)), rng.choice([1, 3, 20])):
            data[digit.start()] = rng.choice(b"123456789")
        return kineto.write(tmp_path / "trace", bytes(data))
    data = gzip.compress(data, mtime=0) if seed % 5 == 0 else data
    (path := tmp_path / "trace").write_bytes(damage_bytes(data, random.Random(seed)))
    return path


@pytest.mark.parametrize(
    "damage",
    [values_of_an_export, bytes_of_an_export, values_of_a_json_trace, bytes_of_a_json_trace],
)
@pytest.mark.slow
def test_damage(damage, new_trace, tmp_path, monkeypatch):
    opened = 0
    for seed in SEEDS:
        print("seed", seed)  # shown on failure
        monkeypatch.setattr(database, "_ADBC_FROM_BYTES", 0 if seed % 2 else 2**62)
        opened += analyse(damage(new_trace(), tmp_path, seed))
    # Much of the damage is harmless, so refusing it all is no way to pass.
    assert opened >= len(SEEDS) // 10
