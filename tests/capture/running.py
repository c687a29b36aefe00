"""Run nsysan as a user does, and read the hook's marks straight from the export."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import psutil

PROGRAMS = Path(__file__).parent / "programs"
TRAIN = PROGRAMS / "train.py"
PATIENCE_S = 120
# A job that may have ranks gets libtorch's functions named, which takes longer than all the rest.
QUICK = "--nsys-arg=--resolve-symbols=false"


class Mark(NamedTuple):
    kind: str
    fields: dict
    start: int
    end: int | None
    pid: int


def heed_signals():
    """A shell has its background jobs ignore some."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Profile:
    """`nsysan profile` in a process of its own, with its output in files."""

    def __init__(self, folder, nsys, *arguments, env=None, stdin=""):
        self.folder = folder
        self._logs = [folder.with_name(f"{folder.name}.{name}") for name in ("out", "err")]
        quick = () if "torch" in arguments else (QUICK,)
        command = [sys.executable, "-m", "nsysan", "profile", "--nsys", nsys, *quick, *arguments]
        with self._logs[0].open("w") as out, self._logs[1].open("w") as err:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | (env or {}),
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                preexec_fn=heed_signals,
                start_new_session=True,
            )
        with self.process.stdin as pipe:
            pipe.write(stdin.encode())

    out = property(lambda self: self._logs[0].read_text())
    err = property(lambda self: self._logs[1].read_text())
    code = property(lambda self: self.process.returncode)
    files = property(lambda self: listing(self.folder))

    def until(self, text):
        return self.wait_for(lambda: text in self.out + self.err)

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while True:
            over = self.process.poll() is not None or time.monotonic() > deadline
            if condition():
                return self
            assert not over, self.out + self.err
            time.sleep(0.05)

    def finish(self):
        self.process.wait(PATIENCE_S)
        print(self.err, file=sys.stderr)  # pytest shows it if the test fails.
        return self

    def kill(self):
        if self.process.poll() is None:
            process = psutil.Process(self.process.pid)
            for each in (*process.children(recursive=True), process):
                each.kill()
            self.process.wait()

    def marks(self, kind=None):
        traces = [*self.folder.glob("*.sqlite"), *self.folder.glob("*.json")]
        assert len(traces) == 1, self.out + self.err
        return [mark for mark in read_marks(traces[0]) if kind in (None, mark.kind)]

    def captured(self):
        """For each step's number, the kinds of the ranges that begin inside it."""
        marks = [mark for mark in self.marks() if mark.end and mark.kind not in ("gc", "record")]
        return {
            step.fields["n"]: [m.kind for m in marks if step.start < m.start < step.end]
            for step in marks
            if step.kind == "step"
        }


def read_marks(trace):
    rows = (
        _annotations(trace)
        if trace.suffix == ".json"
        else query(
            trace,
            "SELECT coalesce(e.text, s.value), e.start, e.end, e.globalTid >> 24 & 0xFFFFFF "
            "FROM NVTX_EVENTS e LEFT JOIN StringIds s ON s.id = e.textId "
            "WHERE e.eventType IN (34, 59, 60) AND (e.domainId, e.globalTid >> 24) IN "
            "(SELECT domainId, globalTid >> 24 FROM NVTX_EVENTS WHERE text = 'nsysan.v1') "
            "ORDER BY e.start",
        )
    )
    parts = [(text.partition(" "), rest) for text, *rest in rows]
    return [Mark(kind, json.loads(fields or "{}"), *rest) for (kind, _, fields), rest in parts]


def _annotations(trace):
    for event in sorted(json.loads(trace.read_text())["traceEvents"], key=lambda e: e.get("ts", 0)):
        domain, _, text = event["name"].partition(" ")
        if event.get("cat") == "user_annotation" and domain in ("nsysan.v1", "nsysan.v1!"):
            end = None if domain.endswith("!") else event["ts"] + event["dur"]
            yield unquote(text), event["ts"], end, event["pid"]


def query(trace, sql):
    with closing(sqlite3.connect(trace)) as database:
        return database.execute(sql).fetchall()


def listing(folder):
    """Hidden files too, so that anything left behind shows."""
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def line_of(comment, file=TRAIN):
    lines = file.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))
    return number
