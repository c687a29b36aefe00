"""No file that is written by default holds a secret, and the job still gets them."""

import lzma
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import machine
from support.timelines import training

from nsysan._base.redact import Redactor

ENV = {"HF_TOKEN": "MadeUp-111111", "DATABASE": "db://me:MadeUp-222222@host", "ODD": "MadeUp-333"}
JOB = """
import nvtx, os, sys, time
with nvtx.annotate("upload " + os.environ["HF_TOKEN"] * ("range" in sys.argv)):
    time.sleep(0.3)
print(os.environ["ODD"] == "Made" + "Up-333", len(sys.argv))
"""


def holding(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [path.name for path in files if b"MadeUp" in path.read_bytes()]


def whole_export(nsys, report, folder):
    subprocess.run(
        [nsys, "export", "--type=sqlite", "-o", folder / "whole.sqlite", report], check=True
    )
    return holding(folder)


def record(profile, *arguments):
    return profile("--python", sys.executable, "job.py", *arguments, files={"job.py": JOB}, env=ENV)


def test_environment_is_kept_out_of_the_report_itself(profile, nsys, tmp_path):
    run = record(profile)
    assert (run.out, run.files) == ("True 1\n", ["job.nsys-rep", "job.py", "job.sqlite"])
    assert holding(run.folder) == whole_export(nsys, run.folder / "job.nsys-rep", tmp_path) == []


@pytest.mark.parametrize(
    "arguments",
    [("--", "--api-key", "MadeUp-44"), ("--", "range"), ("--nsys-arg=--sample=process-tree",)],
    ids=["argument", "range", "under nsys"],
)
def test_report_that_holds_a_secret_is_not_kept(profile, arguments):
    run = record(profile, *arguments)
    assert run.out.startswith("True")
    assert (run.files, holding(run.folder)) == (["job.py", "job.sqlite"], [])
    assert "--keep-report" in run.err
    assert "MadeUp" not in run.err


def test_without_landlock_the_report_is_kept_only_if_asked_for(nsys, tmp_path, cli):
    (tmp_path / "job.py").write_text(JOB)
    line = [sys.executable, machine.__file__, "bare", sys.executable, "-m", "nsysan", "profile"]
    for folder, *flags in (["default"], ["asked", "--keep-report"]):
        own = ["--nsys", nsys, "--python", sys.executable, "-o", folder, *flags, "job.py"]
        subprocess.run([*line, *own], cwd=tmp_path, env=os.environ | ENV)
    assert (os.listdir(tmp_path / "default"), holding(tmp_path / "default")) == (["job.sqlite"], [])
    report = tmp_path / "asked" / "job.nsys-rep"
    assert report.stat().st_mode & 0o777 == 0o600

    (later := tmp_path / "later").mkdir()
    assert cli("export", report, "-o", later).code == 0
    cli("gaps", report)
    assert list(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.sqlite"))
    assert holding(later) == holding(os.environ["XDG_CACHE_HOME"]) == []
    assert whole_export(nsys, report, later) == ["whole.sqlite"]


def test_packed_export_is_cached_without_its_secrets(cli, trace, tmp_path):
    training(trace).row("TARGET_INFO_SYSTEM_ENV", name="DeviceEnvironment", value="A=MadeUp;B=1")
    with closing(sqlite3.connect(export := trace.write())) as database, database:
        database.execute("INSERT INTO StringIds VALUES (9999, ?)", ["A=1\0B=MadeUp"])
    (packed := tmp_path / "job.sqlite.xz").write_bytes(lzma.compress(export.read_bytes()))
    assert cli("gaps", packed).code == 0
    assert list(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.sqlite"))
    assert holding(os.environ["XDG_CACHE_HOME"]) == []


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("--api-key sesame --lr 3", "--api-key * --lr 3"),
        ("--token=sesame wandb.key=abc123 +db.password=x", "--token=* wandb.key=* +db.password=*"),
        ("--hub_token sesame --use-auth true --seed 1", "--hub_token * --use-auth true --seed 1"),
        ("--data s3://kim:sesame@host/x", "--data s3://host/x"),
        ("--login hf_0123456789abcdefghij", "--login *"),
        ("--tokenizer bert-base-uncased --max-tokens 4096 --image-key observation", None),
    ],
)
def test_a_command_is_shown_without_its_secrets(given, shown):
    for command in (["run", *given.split()], ["sh", "-c", f"run {given}"]):
        said = " ".join(Redactor(command=command).command(command))
        assert said.partition("run ")[2].replace("<removed>", "*") == (shown or given)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (' os.environ["HF_TOKEN"] = "sesame"', ' os.environ["HF_TOKEN"] = "*"'),
        ("-wandb.login(key='sesame')", "-wandb.login(key='*')"),
        (' add_argument("--api-key", default="sesame")', ' add_argument("--api-key", default="*")'),
        (' X = "0123456789abcdef0123456789"  # mine', ' X = "*"  # mine'),
        ('+tokenizer = load("bert-base-uncased", num_workers=8)', None),
        ('--- "a/my key.py"', None),
    ],
)
def test_a_diff_is_shown_without_its_secrets(line, shown):
    assert Redactor().source(line).replace("<removed>", "*") == (shown or line)
