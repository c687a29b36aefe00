"""Wherever a trace lies, it is read and left as it was."""

import os
import sqlite3
from contextlib import closing

import pytest
from support.kineto import document, kernel, write
from support.schema import CUPTI

import nsysan

pytestmark = pytest.mark.usefixtures("each_driver")

NAMES = ["a b", "100%25 %s", "what?mode=rw", "#1", "größe-模型", 'it\'s "x"', os.fsdecode(b"\xff")]


def busy(path):
    return nsysan.open(path).gaps().devices[0].compute_ns


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_odd_names(tmp_path, trace, cli, name):
    export = trace.kernel(0, 1000).write(tmp_path / name / name)
    for path in (export, write(tmp_path / f"{name}.gz", document(kernel(0, 1)))):
        assert busy(path) == 1000
        assert cli("gaps", path).code == cli("gaps", path, "--json").code == 0


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_read_only_folder_is_left_alone(tmp_path, trace, journal):
    path = trace.kernel(0, 10).sql(f"PRAGMA journal_mode={journal}").write(tmp_path / "t.sqlite")
    path.chmod(0o444)
    tmp_path.chmod(0o555)
    before = path.read_bytes(), tmp_path.stat().st_mtime_ns  # root could write all the same
    try:
        assert busy(path) == 10
        assert (path.read_bytes(), tmp_path.stat().st_mtime_ns) == before
    finally:
        tmp_path.chmod(0o755)


def test_rows_still_in_a_write_ahead_log_are_read(trace):
    path = trace.kernel(0, 10).write()
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript(f"PRAGMA journal_mode=WAL; UPDATE {CUPTI}KERNEL SET end = 20")
        assert busy(path) == 20
