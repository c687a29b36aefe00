"""Lost time is told by Python function, from samples of the blamed thread alone."""

import html
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from analysis import jobs
from analysis.loop import MS, Loop

import nsysan
from nsysan._formats.stacks import attach_calls, attach_workers
from nsysan._model.options import Options
from nsysan._session.session import Session

SITE = "/env/lib/python3.12/site-packages/"
TOP = ("&lt;module&gt;", "/home/ann/project/train.py", 90)


def metric(loop, n):
    with loop.python(("forward", "/home/ann/project/model.py", 12), TOP):
        loop.compute(20)
        loop.item()
    inner = (
        ("sort", f"{SITE}numpy/core.py", 5),
        ("&lt;listcomp&gt;", "/home/ann/project/train.py", 59),
    )
    with loop.python(*inner, ("confusion", "/home/ann/project/train.py", 59), TOP):
        loop.work(30)


def test_the_function_in_the_gap_is_named_and_not_the_one_that_the_gpu_hides(play):
    (finding,) = play(metric).diagnose().findings
    (function,) = finding.functions
    assert (function.name, function.location, function.callee) == (
        "confusion",
        "train.py:59",
        "sort",
    )
    assert function.cost_ns == pytest.approx(20 * 30 * MS, rel=0.03)
    assert f"({function.samples} of " in " ".join(finding.evidence)
    assert "`confusion()` at train.py:59" in finding.summary


def test_a_sync_that_the_hook_did_not_mark_gets_its_line(play):
    (finding,) = play(metric).diagnose().findings
    assert finding.locations == ["model.py:12"]


def test_another_threads_samples_do_not_count(trace):
    def beside(loop, n):
        with loop.python(("upload_logs", "/p/logs.py", 3), thread=9):
            metric(loop, n)

    result = Loop(trace.os("poll", 0, 10, thread=9)).run(beside).open().diagnose()
    assert [function.name for function in result.findings[0].functions] == ["confusion"]


def test_the_thread_that_holds_the_gil(trace):
    def held_up(loop, n):
        loop.compute(20)
        with (
            loop.python(("compress", "/p/logs.py", 7), thread=9),
            loop.python(("wait", f"{SITE}x.py", 1), thread=8),
        ):
            loop.os("pthread_cond_timedwait", 40)

    trace.os("poll", 0, 10, thread=8).os("poll", 0, 10, thread=9)
    (finding,) = Loop(trace).run(held_up).open().diagnose().findings
    assert "The GIL is held by thread 9, in `compress()` at logs.py:7" in finding.evidence


def test_no_home_shows_and_the_hooks_frames_are_passed_over(trace):
    def wrapped(loop, n):
        loop.compute(20)
        with loop.python(
            ("wrapper", "/tmp/x/_nsysan_hook/runtime.py", 4),
            ("log", "/home/ann/a.py", 8),
            ("main", "/home/bob/b.py", 2),
        ):
            loop.work(50)

    result = Loop(trace).run(wrapped).open().diagnose()
    assert (result.findings[0].functions[0].location, result.findings[0].functions[0].callee) == (
        "a.py:8",
        None,
    )
    assert not any(word in json.dumps(result.to_dict()) for word in ("ann/", "bob", "_hook"))


@pytest.mark.parametrize(
    "text", ["{", '"Frames":7', '"Frames":[{"Function":"x"}]', '"Frames":[[]]']
)
def test_a_damaged_sample_is_left_out(trace, text):
    Loop(trace).run(metric).sql(
        f"UPDATE NVTX_EVENTS SET jsonText = 'Python Periodic Sampling {text}' "
        "WHERE jsonText NOT NULL AND rowid % 2"
    )
    assert trace.open().diagnose().findings[0].functions[0].name == "confusion"


def test_traced_calls_become_the_innermost_frame_at_each_time(trace):
    # train ────────────────────
    #   forward ─────  log ───
    #     linear ─
    events = trace.kernel(0, 1, launch=(0, 1)).events()
    texts = [
        "train.py(3): train",
        "torch/nn/linear.py(9): forward",
        "<built-in function linear>",
        "train.py(20): log",
    ]
    columns = [12, 0, 60, 10], [20, 100, 90, 50], [0] * 4, [2, 0, 3, 1]
    attach_calls(events, *map(np.array, columns), texts)
    stacks = ["<".join(f.function for f in events.stack(at)) for at in events.samples.frame]
    forward = "forward<train"
    assert stacks == ["train", forward, f"linear<{forward}", forward, "train", "log<train", "train"]
    assert events.samples.start.tolist() == [0, 10, 12, 20, 50, 60, 90]
    assert [events.strings[name] for name in events.samples.name] == ["train"] * 5 + [
        "log",
        "train",
    ]


def test_a_workers_time_is_split_by_phase_and_function(play):
    get = ["__getitem__", "data.py", 30, True]
    marked = [
        {
            "samples": 70,
            "stack": [
                ["blur", "data.py", 11, True],
                ["__call__", "torchvision/transforms.py", 9, False],
                get,
            ],
        },
        {"samples": 30, "stack": [["load", "PIL/ImageFile.py", 5, False], get]},
        {"samples": "many", "stack": [get]},
    ]
    opened = play(jobs.starved)
    attach_workers(opened._session.events, marked)
    finding = opened.diagnose().findings[0]
    assert "In the workers: 70% transforms, 30% decoding" in finding.evidence
    assert [(f.name, f.location, f.samples) for f in finding.functions] == [
        ("blur", "data.py:11", 70),
        ("__getitem__", "data.py:30", 30),
    ]


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/home/ann/project/jobs/train.py", "jobs/train.py:5"),
        ("train.py", "jobs/train.py:5"),  # as scrubbing leaves it
        ("/home/ann/project/other/train.py", "train.py:5"),
    ],
)
def test_a_file_is_spelled_as_the_hook_spells_it(path, shown, play):
    def logs(loop, n):
        loop.compute(20)
        with loop.range('sync {"file": "jobs/train.py", "line": 4}', domain=jobs.HOOK):
            loop.item()
        with loop.python(("log", path, 5)):
            loop.work(30)

    assert play(logs).diagnose().findings[0].functions[0].location == shown


@pytest.mark.parametrize(("function", "compiles"), [("compile_fx_inner", True), ("run", False)])
def test_to_run_a_compiled_graph_is_not_to_compile_it(play, function, compiles):
    def step(loop, n):
        jobs.reads_loss_only(loop, n)
        with loop.python((function, f"{SITE}torch/_inductor/compile_fx.py", 900), TOP):
            loop.work(30)

    assert (play(step).diagnose().verdict == "compiling") is compiles


def test_the_hooks_own_samples_name_the_function_and_its_thread_is_not_the_programs(new_trace):
    native = Loop(new_trace()).run(metric).open().diagnose().findings[0]
    trace = Loop(new_trace()).run(metric).os("pthread_cond_timedwait", 0, 10, thread=77)
    with closing(sqlite3.connect(path := trace.write())) as database, database:
        names = dict(database.execute("SELECT id, value FROM StringIds"))
        query = "SELECT rowid, globalTid, jsonText FROM NVTX_EVENTS WHERE jsonText NOT NULL"
        rows = database.execute(query).fetchall()
        process = rows[0][1] >> 24 << 24
        database.execute(
            "INSERT INTO NVTX_EVENTS (start, eventType, text, globalTid, domainId) "
            "VALUES (0, 75, 'nsysan.v1', ?, 99)",
            [process | 77],
        )
        for row, thread, text in rows:
            frames = json.loads(text)["Python Periodic Sampling"]["Frames"]
            named = [(html.unescape(names[f["Function"]]), names[f["File"]], f) for f in frames]
            stack = [[n, p.rpartition("/")[2], f["Line"], "project" in p] for n, p, f in named]
            mark = json.dumps({"thread": thread - process, "stack": [*stack, "damaged"]})
            database.execute(
                "UPDATE NVTX_EVENTS SET jsonText = NULL, textId = NULL, text = ?, globalTid = ?, "
                "domainId = 99 WHERE rowid = ?",
                [f"stack {mark}", process | 77, row],
            )
    (finding,) = nsysan.open(path).diagnose().findings
    assert (finding.functions, finding.locations) == (native.functions, native.locations)
    events = Session(path, Options()).events
    assert 77 not in {events.threads[each].tid for each in events.os_calls.thread.tolist()}
