import getpass
import json
import os
import socket
import sqlite3
import sys
from contextlib import closing

import pytest
from capture.running import query, read_marks
from support.timelines import training

import nsysan
from nsysan._base.redact import Redactor
from nsysan._formats.nsys.database import Database
from nsysan._formats.nsys.scrub import keeps

SECRETS = {
    "token": "hf_0a1b2c3d4e5f",
    "variable": "an-ordinary-value",
    "argument": "--password=open-sesame",
    "output": "printed-by-the-job",
    "folder": "secret-project",
}
JOB = f"""
import os, nvtx
print("{SECRETS["output"]}")
with nvtx.annotate(f"upload {{os.getcwd()}}/{SECRETS["folder"]}/a.pt {{os.environ['HF_TOKEN']}}"):
    pass
"""


def test_secrets_of_a_real_recording_are_in_no_byte_of_the_copy(profile, cli, tmp_path):
    pytest.importorskip("nvtx")
    run = profile(
        *("--python", sys.executable, "job.py", "--", SECRETS["argument"]),
        files={"job.py": JOB},
        env={"HF_TOKEN": SECRETS["token"], "SETTING": SECRETS["variable"]},
    )
    whole = (run.folder / "job.sqlite").read_bytes()
    assert SECRETS["folder"].encode() in whole
    assert cli("export", "--scrub", run.folder / "job.sqlite", "-o", tmp_path).code == 0
    scrubbed = tmp_path / "job.scrubbed.sqlite"
    paths = (run.folder.name + "/", os.path.dirname(sys.executable), os.environ["PATH"])
    names = [name for name in (socket.gethostname(), getpass.getuser()) if len(name) > 5]
    for secret in (*SECRETS.values(), *paths, *names):
        assert secret.encode() not in scrubbed.read_bytes()
    assert ("upload a.pt <removed>",) in query(scrubbed, "SELECT value FROM StringIds")
    assert read_marks(scrubbed) == run.marks()


@pytest.mark.parametrize("name", ["workers", "two-processes", "graph", "marks-v1-checkpoint"])
def test_diagnosis_stays_the_same(cli, recorded, tmp_path, name):
    copy = tmp_path / f"{name}.sqlite"
    assert cli("export", "--scrub", recorded(name), "-o", copy).code == 0
    before, after = (nsysan.open(path).diagnose() for path in (recorded(name), copy))
    for part in ("verdict", "window", "devices", "findings", "plan", "warnings"):
        assert getattr(after, part) == getattr(before, part)


def test_what_a_later_nsys_adds_is_left_out(cli, trace, tmp_path):
    trace.kernel(0, 10).sql(
        "CREATE TABLE NEW_IN_2030 (text); INSERT INTO NEW_IN_2030 VALUES ('swordfish');"
        "ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD note TEXT DEFAULT 'swordfish';"
        "INSERT INTO StringIds VALUES (999, 'swordfish')"
    )
    source, copy = trace.write(), tmp_path / "copy.sqlite"
    before = source.read_bytes()
    assert cli("export", "--scrub", source, "-o", copy).code == 0
    assert b"swordfish" not in copy.read_bytes()
    assert query(copy, "SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL") == [(1,)]
    assert source.read_bytes() == before


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("save /home/kim/run/a.pt", "save a.pt"),
        ("save ~/run/a.pt", "save a.pt"),
        (r"save C:\Users\kim\a.pt", "save a.pt"),
        ("get https://bucket.example/x/a.pt?sig=abc", "get a.pt"),
        ("save /home/lee/My Runs/take 2/a.pt now", "save a.pt now"),
        (r"save C:\Users\Lee Ross\a.pt", "save a.pt"),
        ("copy /data/a.pt to /scratch/b.pt", "copy a.pt to b.pt"),
        ("cd /home/lee", "cd <removed>"),
        ("open postgres://lee:p/w@d@db:5432", "open postgres://db:5432"),
        ("get https://lee:sesame@example.org/x/a.pt", "get a.pt"),
        ("run --password=sesame token=512", "run --password=<removed> token=512"),
        ("kim on node7", "<removed> on <removed>"),
        ("login 0123456789", "login <removed>"),
        ("skim forward/backward 1/2", "skim forward/backward 1/2"),
    ],
)
def test_texts_lose_paths_names_and_known_secrets(text, left):
    settings = [("Hostname", "node7"), ("DeviceEnvironment", "USER=kim;API_KEY=0123456789;N=1")]
    assert Redactor(settings).prose(text) == left


def test_python_samples_are_kept_and_library_frames_still_show_as_such(cli, trace, tmp_path):
    texts = {
        901: "/home/kim/env/lib/python3.12/site-packages/torch/optim/sgd.py",
        902: "/home/kim/env/lib/python3.12/queue.py",
        903: "/home/kim/job/train.py",
        904: "main",
    }
    frames = [{"Function": 904, "File": file, "Line": 7} for file in (901, 902, 903)]
    sample = {"Python Periodic Sampling": {"Thread state": "Running", "Frames": frames}}
    payloads = [json.dumps(sample), '{"key": "swordfish"}', '{"Python Periodic Sampling": 1}']
    source, copy = training(trace).write(), tmp_path / "copy.sqlite"
    with closing(sqlite3.connect(source)) as database, database:
        if not query(
            source, "SELECT 1 FROM pragma_table_info('NVTX_EVENTS') WHERE name='jsonText'"
        ):
            database.execute("ALTER TABLE NVTX_EVENTS ADD jsonText TEXT")
        database.executemany("INSERT INTO StringIds VALUES (?, ?)", texts.items())
        database.executemany(
            "INSERT INTO NVTX_EVENTS (start, eventType, jsonText) VALUES (1, 34, ?)", zip(payloads)
        )
    assert cli("export", "--scrub", source, "-o", copy).code == 0
    kept = query(copy, "SELECT jsonText FROM NVTX_EVENTS WHERE jsonText IS NOT NULL")
    assert [json.loads(text) for (text,) in kept] == [sample]
    assert dict(query(copy, "SELECT * FROM StringIds WHERE id > 900")) == {
        901: ".../site-packages/torch/optim/sgd.py",
        902: ".../lib/python3.12/queue.py",
        903: "train.py",
        904: "main",
    }


def test_export_in_wal_mode_is_scrubbed_without_writing_beside_it(cli, trace, tmp_path):
    folder = tmp_path / "read-only"
    folder.mkdir()
    source = training(trace).write().rename(folder / "a.sqlite")
    query(source, "PRAGMA journal_mode = WAL")
    folder.chmod(0o555)
    assert cli("export", "--scrub", source, "-o", tmp_path / "copy.sqlite").code == 0
    assert list(folder.iterdir()) == [source]


def test_every_table_that_the_reader_asks_for_is_kept(trace, monkeypatch):
    asked, table = set(), Database.table
    monkeypatch.setattr(
        Database, "table", lambda db, name, *more: asked.add(name) or table(db, name, *more)
    )
    nsysan.open(training(trace).write()).gaps()
    assert {name for name in asked if not keeps(name)} == {"StringIds"}  # which is filtered apart
