"""The cache saves time, and never changes an answer or fails a run."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import kineto
from support.timelines import contents, load, training

import nsysan
from nsysan._base.errors import NsysanError
from nsysan._formats import registry
from nsysan._formats.nsys.format import REPORT
from nsysan._model.options import Options
from nsysan._session.cache import packing, store
from nsysan._session.loading import Source


@pytest.fixture
def reads(monkeypatch):
    """The files that were really read."""
    seen, read = [], registry.read
    monkeypatch.setattr(registry, "read", lambda path, span: seen.append(path) or read(path, span))
    return seen


@pytest.fixture(params=["export", "json"])
def path(request, trace, tmp_path):
    if request.param == "export":
        return training(trace).write()
    return kineto.write(tmp_path / "t.json.gz", kineto.document(*kineto.training()))


def entries():
    return sorted(store.folder().glob("*"))


def busy(path):
    return nsysan.open(path).gaps().devices[0].compute_ns


@pytest.mark.parametrize("mapped_from", [0, 2**24])
def test_events_come_back_as_they_were_read(path, reads, monkeypatch, mapped_from):
    monkeypatch.setattr(packing, "_MAPPED_FROM", mapped_from)
    first = load(path)
    assert contents(first) == contents(again := load(path))
    assert (first.capture, first.devices) == (again.capture, again.devices)
    assert reads == [path]


def test_each_question_gets_its_own_answer(recorded, tmp_path, cli):
    path = recorded("workers")
    (link := tmp_path / "link.sqlite").symlink_to(path)
    flags = ["--top=1", "--window=gpu", "--step-name=copy", "--input-name=copy", "--gpu=9"]
    questions = [[path], [link], *([path, flag] for flag in flags)]
    wanted = [cli("gaps", *question, "--json", "--no-cache") for question in questions]
    assert len(set(wanted)) == len(questions)
    for _ in range(2):
        assert [cli("gaps", *question, "--json") for question in questions] == wanted


def test_options_of_an_open_trace_share_its_events(path, reads):
    trace = nsysan.open(path, cache=False)
    assert trace.gaps(window="gpu").window != trace.gaps().window
    assert len(reads) == 1


def test_grids_that_no_earlier_run_wanted(trace):
    path = trace.kernel(5, 6, grid=3).kernel(0, 1, grid=9).write()
    load(path)
    assert contents(load(path)) == contents(load(path, cache=False))


def test_no_cache_neither_reads_nor_writes(path, reads, cli):
    assert cli("gaps", path, "--no-cache").code == 0
    assert not store.folder().exists()
    cli("gaps", path)
    cli("gaps", path, "--no-cache")
    assert len(reads) == 3


@pytest.mark.parametrize("in_place", [True, False])
def test_a_trace_replaced_with_the_same_size_and_time(new_trace, monkeypatch, in_place):
    path, other = new_trace().kernel(0, 10).write(), new_trace().kernel(0, 20).write()
    status = path.stat()
    assert (busy(path), other.stat().st_size) == (10, status.st_size)
    (shutil.copyfile if in_place else os.replace)(other, path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert busy(path) == 20


def test_a_change_in_the_middle_of_a_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_SAMPLE", 4)
    (path := tmp_path / "trace").write_bytes(b"head old tail")
    status, before = path.stat(), store.fingerprint(path)
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # the clock ticks every few ms
        path.write_bytes(b"head new tail")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert store.fingerprint(path) != before


def test_a_trace_that_changes_before_it_is_read_is_not_kept(new_trace):
    path = new_trace().kernel(0, 10).write()
    source = Source(path, Options())
    new_trace().kernel(0, 20).write(path)
    assert source.load().ops.end.tolist() == [20]
    assert entries() == []


def test_an_entry_written_in_the_background_is_there_at_exit(trace):
    script = (
        "import sys, time, nsysan; from nsysan._session.cache import store; add = store._add; "
        "store._add = lambda *job: (time.sleep(0.3), add(*job)); store._IN_BACKGROUND_FROM = 0; "
        "nsysan.open(sys.argv[1]).gaps()"
    )
    subprocess.run([sys.executable, "-c", script, path := training(trace).write()], check=True)
    written = [(entry, entry.stat().st_ino) for entry in entries()]
    assert len(load(path).ops) > 0
    assert [(entry, entry.stat().st_ino) for entry in entries()] == written != []


@pytest.mark.slow
def test_new_code_never_meets_old_entries(trace, tmp_path):
    package = shutil.copytree(Path(nsysan.__file__).parent, tmp_path / "nsysan")
    path = trace.kernel(0, 10, name="gemm").write()
    script = "import nsysan, sys; print(nsysan.open(sys.argv[1]).gaps().devices[0].compute_ns)"

    def run():
        return subprocess.check_output([sys.executable, "-c", script, path], cwd=tmp_path).strip()

    assert run() == b"10"
    names = package / "_model" / "kernel_names.py"
    names.write_text(names.read_text() + '\nis_collective = "gemm".__eq__\n')
    assert run() == b"0"


DAMAGE = {
    "empty": lambda data: b"",
    "short": lambda data: data[:7],
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "one bit": lambda data: data[:9] + bytes([data[9] ^ 1]) + data[10:],
    "another entry": lambda data: b"".join(packing.pack(("0" * 32, 5))),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entries_are_rebuilt(path, reads, cli, damage):
    first = cli("gaps", path, "--json")
    for entry in entries():
        entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert cli("gaps", path, "--json") == cli("gaps", path, "--json") == first
    assert len(reads) == 2


def test_an_entry_cannot_name_code_to_run(tmp_path, monkeypatch):
    hostile = {"record": ["os", "mkdir", [["path", str(tmp_path / "ran")]]]}
    dumps = packing.json.dumps
    monkeypatch.setattr(packing.json, "dumps", lambda _: dumps(hostile))
    store.put("a" * 32, None)
    assert (len(entries()), store.get("a" * 32)) == (1, None)
    assert not (tmp_path / "ran").exists()


def test_a_folder_that_cannot_be_made(path, tmp_path, monkeypatch, cli):
    wanted = cli("gaps", path, "--no-cache")
    (blocked := tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    assert cli("gaps", path) == wanted


def test_a_full_disk_leaves_nothing_behind(trace):
    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    command = [sys.executable, "-B", "-m", "nsysan", "gaps", training(trace).write()]
    done = subprocess.run(command, capture_output=True, preexec_fn=no_room)
    assert (done.returncode, entries()) == (0, [])


@pytest.mark.slow
def test_runs_at_once(recorded):
    command = [sys.executable, "-m", "nsysan", "gaps", recorded("workers"), "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    outputs = {run.communicate()[0] for run in runs}
    assert outputs == {subprocess.check_output(command)}
    assert {entry.suffix for entry in entries()} == {".entry"}


@pytest.mark.parametrize(("bound", "value"), [("MAX_BYTES", 3500), ("MAX_FILES", 3)])
def test_what_was_used_longest_ago_goes(monkeypatch, bound, value):
    monkeypatch.setattr(store, bound, value)
    for age, letter in enumerate("abc"):
        store.put(letter * 32, "x" * 1000)
        os.utime(store.folder() / f"{letter * 32}.entry", (age, age))
    assert store.get("a" * 32)
    store.put("d" * 32, "x" * 1000)
    assert [entry.name[0] for entry in entries()] == ["a", "c", "d"]


def test_only_its_own_abandoned_files_are_deleted(monkeypatch):
    store.folder().mkdir()
    old, new, foreign = (store.folder() / f"{n}.partial" for n in ("a" * 32, "b" * 32, "notes"))
    for file in (old, new, foreign):
        file.touch()
    for file in (old, foreign):
        os.utime(file, (0, 0))
    store.put("c" * 32, 1)
    assert (old.exists(), new.exists(), foreign.exists()) == (False, True, True)


def test_an_entry_too_large_is_not_kept(monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 1000)
    store.put("a" * 32, "x" * 600)
    assert entries() == []


def test_the_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    store.put("a" * 32, 1)
    assert (tmp_path / ".cache" / "nsysan").stat().st_mode & 0o777 == 0o700


def test_the_notice_of_a_folder_does_not_stick_to_its_file(tmp_path):
    for cycle in (1, 2):
        text = kineto.document(*kineto.training())
        file = kineto.write(tmp_path / f"host.{cycle}.pt.trace.json", text)
    found = [[n.id for n in load(p).capture.notices] for p in (tmp_path, file, tmp_path)]
    assert found == [["newest_cycle"], [], ["newest_cycle"]]


# Reports

FAKE_NSYS = """#!/bin/sh
case "$*" in *--help*) exit;; esac
echo run >> "$0.log"
while [ "$1" != --output ]; do shift; done
cp "$0.sqlite" "$2"
"""


@pytest.fixture
def report(tmp_path, monkeypatch, trace):
    """A report, whose export is tmp_path/nsys.sqlite."""
    (nsys := tmp_path / "nsys").write_text(FAKE_NSYS)
    nsys.chmod(0o755)
    monkeypatch.setenv("NSYSAN_NSYS", str(nsys))
    training(trace).write(tmp_path / "nsys.sqlite")
    (path := tmp_path / "run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 1")
    return path


def exports(report):
    return (report.parent / "nsys.log").read_text().count("run")


def test_a_report_is_exported_once_for_all_windows(report, monkeypatch):
    monkeypatch.setitem(vars(REPORT), "large_bytes", 0)
    found = [contents(load(report, span=span)) for span in (None, None, (0, 10**5))]
    assert found == [contents(registry.read(report.parent / "nsys.sqlite"))] * 3
    assert exports(report) == 1


def test_a_damaged_export_is_made_again(report, monkeypatch):
    monkeypatch.setitem(vars(REPORT), "large_bytes", 0)
    load(report)
    (kept,) = store.folder().glob("*.sqlite")
    kept.write_bytes(kept.read_bytes().replace(b"gemm", b"germ"))
    assert "gemm" in load(report, span=(0, 10**5)).strings
    assert exports(report) == 2


def test_another_nsys_exports_again(report):
    load(report)
    (report.parent / "nsys").write_text(FAKE_NSYS + "# upgraded\n")
    load(report)
    assert exports(report) == 2


def test_errors_name_the_report_not_its_export(report, new_trace):
    new_trace().os("poll", 0, 5).write(report.parent / "nsys.sqlite")
    for _ in range(2):
        with pytest.raises(NsysanError, match=f"No GPU activity was recorded in {report}"):
            load(report)
    assert exports(report) == 1
