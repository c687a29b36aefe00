"""Exit 2, nothing on stdout, and a message with the cause and the next step."""

import gzip
import io
import lzma
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest
from support import kineto
from support.kineto import document, event, kernel
from support.schema import CUPTI
from support.timelines import training

from nsysan._formats.nsys import database

JSON = document(*kineto.training()).encode()
PACKED = gzip.compress(JSON)


def tar():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("trace.sqlite"))
    return data.getvalue()


@pytest.fixture
def refused(cli):
    def check(path, *words, options=()):
        code, out, err = cli("gaps", path, *options)
        assert (code, out) == (2, "")
        assert all(word in err for word in words), err

    return check


FILES = {
    "empty": (b"", "is empty", "Check"),
    "text": (b"start,end\n1,2\n", "not a trace", "Give a"),
    "zeros": (bytes(9000), "not a trace", "Give a"),
    "qdstrm": (b"U3w[END]NVIDIA Nsight Systems Stream 2025.3", ".qdstrm", "QdstrmImporter"),
    "gz.xz": (lzma.compress(PACKED), "packed twice", "Unpack"),
    "cut xz": (lzma.compress(JSON)[:-30], "truncated", "Copy it again"),
    "xz noise": (lzma.compress(JSON)[:40] + bytes(range(256)), "damaged", "Copy it again"),
    "bzip2 noise": (b"BZh9" + bytes(range(256)), "damaged", "Copy it again"),
    "zstd noise": (b"\x28\xb5\x2f\xfd" + b"\xff" * 99, "damaged", "Copy it again"),
    "nsys json": (b'{"data":["[Unknown]","x"]}\n{"Type":47}\n', "-t json", "-t sqlite"),
    "nsys text": (b'data: "[Unknown]"\ndata: "x"\n', "-t text", "-t sqlite"),
    "nsys arrow": (b"\xff" * 4 + bytes(200) + b"\ntable_name", "-t arrow", "-t sqlite"),
    "nsys hdf": (b"\x89HDF\r\n", "-t hdf", "-t sqlite"),
    "zip": (b"PK\x03\x04" + bytes(60), "zip archive", "unzip"),
    "tar": (tar(), "tar archive", "tar -xf"),
    "tar.gz": (gzip.compress(tar()), "tar archive", "tar -xf"),
    "sqlite.gz": (gzip.compress(b"SQLite format 3\0" + bytes(4000)), "damaged", "export it again"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer", "git lfs pull"),
    "web page": (b"\n<!DOCTYPE html><html>", "web page", "raw file"),
    "half a magic": (b"SQLite for", "truncated", "Copy it again"),
    "only a magic": (b"SQLite format 3\0", "truncated", "Copy it again"),
    "sqlite noise": (b"SQLite format 3\0" + bytes(range(256)) * 20, "damaged", "export it again"),
    "other json": (b'{"name": "app", "items": [1, 2]}', "not a PyTorch", "export_chrome_trace"),
    "json records": (b'[{"loss": 0.5}, {"loss": 0.4}]', "not a PyTorch", "export_chrome_trace"),
    "json lines": (b'{"loss": 0.5}\n{"loss": 0.4}\n', "not valid JSON", "record it again"),
    "events not a list": (b'{"traceEvents": {"a": 1}}', "not a PyTorch", "export_chrome_trace"),
    "other tracer": (document(event("xla", "fusion", 0, 1)).encode(), "none of PyTorch", "Record"),
    "no events": (document().encode(), "No GPU activity", "ProfilerActivity.CUDA"),
    "cpu only": (document(event("cpu_op", "aten::mm", 0, 1)).encode(), "No GPU activity", "CUDA"),
    "no times": (document(kernel("soon", 1)).encode(), "usable time", "record it again"),
    "cut json": (JSON[:2000], "truncated", "Copy it again"),
    "cut after an event": (JSON[: JSON.index(b"},\n  {", 2000) + 1], "truncated", "Copy it again"),
    "cut gzip": (PACKED[:-30], "truncated", "Copy it again"),
    "cut gzip header": (PACKED[:8], "truncated", "Copy it again"),
    "bad checksum": (PACKED[:-8] + bytes(4) + PACKED[-4:], "damaged", "Copy it again"),
    "broken json": (JSON.replace(b'"dur":', b'"dur";', 1), "not valid JSON", "record it again"),
}


@pytest.mark.parametrize("case", FILES)
def test_by_content(refused, tmp_path, case):
    data, *words = FILES[case]
    (path := tmp_path / "trace").write_bytes(data)
    refused(path, str(path), *words)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == data


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_an_export_that_is_a_folder(refused, tmp_path, ending):
    (tmp_path / f"StringIds.{ending}").write_bytes(b"PAR1")
    refused(tmp_path, f"-t {ending}dir", "-t sqlite")


def test_paths_that_are_no_file(refused, tmp_path):
    refused(tmp_path, "no trace in it")
    refused(tmp_path / "gone.sqlite", "No such file", "Check the path")
    refused(tmp_path / ("x" * 300), "name too long")
    os.mkfifo(tmp_path / "pipe")
    refused(tmp_path / "pipe", "pipe", "Save the trace")
    (tmp_path / "loop").symlink_to("loop")
    refused(tmp_path / "loop", "Check the path")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["loop", "pipe"]


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        (["users"], ["not a whole Nsight Systems export", "nsysan export"]),
        (["StringTable", CUPTI + "CONCURRENT_KERNEL"], ["nvprof", "nsysan profile"]),
        # What nsys 2025.3 leaves of a report from 2026.1.
        (["StringIds", "ANALYSIS_FILE", "ProcessStreams"], ["partial export", "at least as new"]),
    ],
)
def test_other_databases(refused, tmp_path, tables, words):
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        db.executescript("".join(f"CREATE TABLE {name} (id, value);" for name in tables))
    refused(tmp_path / "db", *words)


@pytest.mark.parametrize("lost", [1, 4096, 200_000])
def test_truncated_export(refused, tmp_path, recorded, lost):
    (path := tmp_path / "cut.sqlite").write_bytes(recorded("workers").read_bytes()[:-lost])
    refused(path, "truncated", "export it again")


@pytest.mark.parametrize("page", [0.1, 0.5, 0.95])
def test_damaged_page_never_reads_as_fewer_kernels(refused, trace, each_driver, monkeypatch, page):
    monkeypatch.setattr(database, "_BATCH_ROWS", 500)  # so that the scan fails after its first
    for start in range(0, 40_000, 10):
        trace.kernel(start, start + 5)
    with (path := trace.write()).open("r+b") as file:
        file.seek(int(path.stat().st_size * page) // 4096 * 4096)
        file.write(bytes(4096))
    refused(path, "damaged", "export it again")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("KERNEL SET start = NULL", "has no start"),
        ("KERNEL SET streamId = NULL", "has no stream"),
        ("RUNTIME SET end = NULL", "has no end"),
        ("MEMCPY SET bytes = NULL", "has no bytes"),
        ("MEMCPY SET bytes = -5", "impossible size"),
        ("KERNEL SET end = 'late'", "not an integer"),
        ("KERNEL SET end = 1.5", "not an integer"),
        (f"KERNEL SET end = {2**63 - 1}", "26 days"),
    ],
)
def test_values_that_cannot_be_guessed(refused, trace, each_driver, change, words):
    refused(training(trace).sql(f"UPDATE {CUPTI}{change} WHERE rowid = 2").write(), words)


def test_no_gpu_activity_with_a_driver_too_new(refused, trace):
    trace.os("read", 0, 5).diagnostic("CUDA driver version is not supported by this build")
    refused(trace.write(), "No GPU activity", "newer nsys")


def test_empty_gpu_tables(refused, trace):
    refused(trace.kernel(0, 5).sql(f"DELETE FROM {CUPTI}KERNEL").write(), "No GPU activity")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--step-name", "step("], "not a regular expression"),
        (["--input-name", "*"], "not a regular expression"),
        (["--window", "soon"], "START:END"),
        (["--window", "2s:1s"], "END after START"),
        (["--window", "5s:6s"], "window"),
        (["--gpu", "3"], "GPU"),
    ],
)
def test_bad_options(refused, trace, options, words):
    refused(training(trace).write(), words, options=options)


@pytest.mark.parametrize(
    "command",
    [["gaps", "--json"], ["report", "-o", "out"], ["export", "--to=perfetto", "-o", "out"]],
)
@pytest.mark.slow
def test_a_full_disk(trace, tmp_path, command):
    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    line = [sys.executable, "-B", "-m", "nsysan", *command, training(trace).write()]
    with (tmp_path / "stdout").open("w") as out:
        streams = {"stdout": out, "stderr": subprocess.PIPE, "text": True}
        done = subprocess.run(line, cwd=tmp_path, preexec_fn=no_room, **streams)
    assert (done.returncode, os.listdir(tmp_path)) == (2, ["stdout"]), done.stderr
    assert "File too large" in done.stderr
    assert "Traceback" not in done.stderr
