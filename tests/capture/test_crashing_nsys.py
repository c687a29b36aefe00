"""nsys crashes before the job has started."""

import shlex
import sys

import pytest
from capture.running import PROGRAMS

from nsysan._capture.hook.state import is_alive

SAMPLING = "--nsys-arg=--sample=process-tree"


@pytest.fixture
def crashing(profile, nsys, tmp_path):
    def record(count, *arguments):
        command = [sys.executable, str(PROGRAMS / "crashing_nsys.py"), str(count), str(nsys)]
        (program := tmp_path / "nsys").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        program.chmod(0o755)
        (temp := tmp_path / "temp").mkdir()
        job = ("sh", "-c", "cat; echo ' ran'")
        run = profile("--nsys", program, *arguments, "--", *job, env={"TMPDIR": temp}, stdin="it")
        assert list(temp.iterdir()) == []
        return run

    return record


@pytest.mark.parametrize("arguments", [(), (SAMPLING,)], ids=["beside nsys", "under nsys"])
def test_nsys_is_started_again_and_the_job_once(crashing, arguments):
    run = crashing(1, *arguments)
    assert len((run.folder / "starts").read_text()) > 1
    assert run.out == "it ran\n"
    assert [mark.kind for mark in run.marks("startup")] == ["startup"]
    assert "exited with code" not in run.err


def test_nsys_that_always_crashes_is_named_and_the_job_is_not_started(crashing):
    run = crashing(99, SAMPLING)
    assert (run.code, run.out, run.files) == (2, "", ["starts"])
    assert (run.folder / "starts").read_text() == "....."
    assert "nsys could not start sh" in run.err
    assert "Connection to Agent lost" in run.err
    assert "No steps were marked" not in run.err


@pytest.mark.parametrize(
    ("status", "flags", "alive"), [("R", 0x400000, True), ("R", 0x40040C, False), ("Z", 0, False)]
)
def test_process_that_is_exiting_is_not_alive(tmp_path, status, flags, alive):
    (tmp_path / "stat").write_text(f"7 (a) b) {status} 1 7 7 0 -1 {flags} 4 4 4")
    assert is_alive(f"..{tmp_path}") == alive
