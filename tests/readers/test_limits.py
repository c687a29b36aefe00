"""Files made to exhaust memory or time."""

import gzip
import json
import subprocess
import sys

import pytest
from support.kineto import document, kernel, write
from support.schema import CUPTI
from support.timelines import training

from nsysan._base.errors import NsysanError
from nsysan._formats import limits, registry

MIB = 2**20
# Reads argv[1] with 300 MiB more address space than the imports took.
CAPPED = """
import resource, sys, psutil
from nsysan._base.errors import NsysanError
from pathlib import Path
from nsysan._formats.pytorch import reader
from nsysan._model.options import Options
from nsysan._session.loading import Source
cap = psutil.Process().memory_info().vms + 300 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    Source(Path(sys.argv[1]), Options(cache=False)).load()
except NsysanError as error:
    print(error)
"""
START = b'{"traceEvents": ['


def bomb(filler, start=START):
    """2 GiB, as gzip members one after another."""
    member = gzip.compress(filler * (MIB // len(filler)))
    return gzip.compress(start) + member * 2048 + gzip.compress(b"{}]}")


HOSTILE = {
    "bomb of spaces": (lambda: bomb(b" "), "over 16 MiB"),
    "bomb of events": (
        lambda: bomb(b'{"ph": "s", "cat": "ac2g", "name": "ac2g", "id": 1},'),
        "200 times",
    ),
    "bomb of empty events": (lambda: bomb(b"{},"), "not a PyTorch Profiler trace"),
    "bomb of an export": (lambda: bomb(b"\0", b"SQLite format 3\0"), "200 times"),
    "long string": (lambda: START + b'{"name": "' + b"x" * 20 * MIB + b'"}]}', "over 16 MiB"),
    "long string after an event": (
        lambda: START + b'{"ph": "s"}, {"name": "' + b"x" * 20 * MIB + b'"}]}',
        "over 16 MiB",
    ),
    "long string of commas": (lambda: START + b'"' + b"x," * 10 * MIB + b'"]}', "over 16 MiB"),
    "wide event": (lambda: START + b'{"args": [' + b"[]," * 8 * MIB + b"1]}]}", "over 16 MiB"),
    "wide metadata": (lambda: b'{"a": [' + b'"xxxxxxxxxxxxxxxxxx",' * MIB + b"1]}", "over 16 MiB"),
    "deep lists": (lambda: b"[" * 3 * MIB + b"]" * 3 * MIB, "levels deep"),
    "deep objects": (lambda: START + b'{"a":' * 10**5 + b"1" + b"}" * 10**5 + b"]}", "levels deep"),
}


@pytest.mark.parametrize("case", HOSTILE)
@pytest.mark.slow
def test_refused_under_a_memory_cap(tmp_path, case):
    make, words = HOSTILE[case]
    (path := tmp_path / "trace").write_bytes(make())
    done = subprocess.run([sys.executable, "-c", CAPPED, path], capture_output=True, text=True)
    path.unlink()
    assert words in done.stdout, done.stderr


def test_just_inside_the_limits(tmp_path):
    events = kernel(0, 1, "x" * 15 * MIB), kernel(2, 1, dims=json.loads("[" * 200 + "]" * 200))
    assert len(registry.read(write(tmp_path / "t.json", document(*events))).ops) == 2


def test_json_too_large(tmp_path):
    with (path := tmp_path / "t.json").open("wb") as file:
        file.write(START)
        file.truncate(limits.MAX_UNPACKED_BYTES + 1)  # sparse
    with pytest.raises(NsysanError, match="64 GiB"):
        registry.read(path)
    path.unlink()


@pytest.mark.parametrize("table", [CUPTI + "KERNEL", "StringIds", "NVTX_EVENTS", "OSRT_API"])
def test_endless_view_is_never_run(trace, table):
    training(trace).sql(
        f"ALTER TABLE {table} RENAME TO hidden; CREATE VIEW {table} AS WITH RECURSIVE "
        "n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT hidden.* FROM hidden, n"
    )
    with pytest.raises(NsysanError, match=f"{table} is a view"):
        trace.events()


def test_other_views_and_triggers_do_no_harm(trace):
    trace.kernel(0, 10).sql(
        "CREATE VIEW mine AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) "
        "SELECT i FROM n; CREATE TRIGGER again AFTER INSERT ON StringIds "
        "BEGIN INSERT INTO StringIds SELECT NULL, i FROM mine; END"
    )
    assert trace.events().ops.end.tolist() == [10]


@pytest.mark.parametrize("place", ["StringIds SET value", "NVTX_EVENTS SET text"])
def test_name_too_long(trace, place):
    trace.kernel(0, 10).range("a", 0, 5).sql(f"UPDATE {place} = zeroblob({17 * MIB})")
    with pytest.raises(NsysanError, match="over 16 MiB"):
        trace.events()
