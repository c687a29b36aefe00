"""What `profile` leaves behind. A stand-in for nsys supplies the GPU's work."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from capture.running import listing, query

from nsysan._base.files import PAGE_SIGNATURE

RUN = ["job.html", "job.nsys-rep", "job.sqlite"]


@pytest.fixture
def profile(cli, stand_in, tmp_path):
    """Runs scripts that say their name and arguments, into `out`."""
    for name in ("job.py", "other.py", "a/job.py", "-dash.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("import sys; print('ran', *sys.argv)")
    (tmp_path / "bad.py").write_text("raise SystemExit(3)")
    return lambda *arguments: cli("profile", "--python", sys.executable, "-o", "out", *arguments)


@pytest.fixture
def no_page(monkeypatch):
    """For tests of names alone: the page takes most of a run's time."""
    monkeypatch.setattr("nsysan._cli.report.conclude", lambda _, page, **__: page.touch())


def written():
    return listing(Path("out"))


def earlier_run(*names):
    for name in names:
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".sqlite"):
            query(Path("out", name), "CREATE TABLE StringIds (id, value, an_old_run)")
        else:
            Path("out", name).write_text(f"<!doctype html>{PAGE_SIGNATURE} an_old_run")


def old_files():
    return [name for name in written() if b"an_old_run" in Path("out", name).read_bytes()]


def nsys_call(report):
    temp, *arguments = json.loads(Path("out", report).read_text().partition("\n")[2])
    return temp, arguments


def test_run_is_diagnosed_and_leaves_three_files(profile):
    code, out, err = profile("job.py", "--", "--steps", "7")
    assert (code, written()) == (0, RUN)
    assert out.startswith("ran job.py --steps 7\n")
    assert "steps/s" in out
    assert "Report: out/job.html" in out
    assert "Wrote out/job.nsys-rep and out/job.sqlite" in err
    assert Path("out/job.nsys-rep").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", RUN)
def test_any_file_of_an_earlier_run_keeps_its_name(profile, no_page, name):
    earlier_run(name)
    assert profile("job.py").code == 0
    assert written() == [*(new.replace("job", "job-2") for new in RUN), name]
    assert old_files() == [name]


def test_force_replaces_the_earlier_run_and_nothing_else(profile):
    earlier_run(*RUN, "job-2.sqlite")
    assert profile("job.py", "--force").code == 0
    assert written() == ["job-2.sqlite", *RUN]
    assert old_files() == ["job-2.sqlite"]


@pytest.mark.parametrize("force", [(), ("--force",)])
@pytest.mark.parametrize("name", [*RUN, "job.pt.trace.json"])
def test_file_that_the_job_makes_meanwhile_is_left_alone(profile, no_page, name, force):
    Path("job.py").write_text(f"open('out/{name}', 'w').write('an_old_run')")
    assert profile("job.py", *force).code == 0
    assert written() == [*(new.replace("job", "job-2") for new in RUN), name]
    assert old_files() == [name]


def test_force_replaces_no_page_or_database_of_the_users_own(profile, no_page):
    earlier_run("job.html")
    Path("out/job.html").write_text("an_old_run of the job itself")
    query(Path("out/job-2.sqlite"), "CREATE TABLE losses (an_old_run)")
    assert profile("job.py", "--force").code == 0
    assert old_files() == ["job-2.sqlite", "job.html"]
    assert "job-3.sqlite" in written()


def test_forced_run_that_fails_leaves_no_stale_page(profile):
    earlier_run("bad.html", "bad.sqlite")
    code, out, err = profile("bad.py", "--force")
    assert (code, out) == (1, "")
    assert "bad exited with code 3. What was recorded is in out/bad.sqlite" in err
    assert (written(), old_files()) == (["bad.nsys-rep", "bad.sqlite"], [])


def test_several_scripts_run_in_turn_and_are_compared(profile):
    code, out, _ = profile("job.py", "a/job.py", "--", "x")
    assert code == 0
    assert out.startswith("ran job.py x\nran a/job.py x\n")
    assert "job-2" in out
    assert written() == ["comparison.html", "job-2.nsys-rep", "job-2.sqlite", *RUN[1:]]


def test_failure_ends_the_series_and_keeps_what_came_before(profile):
    code, out, _ = profile("job.py", "bad.py", "other.py")
    assert (code, out) == (1, "ran job.py\n")
    assert written() == ["bad.nsys-rep", "bad.sqlite", *RUN[1:]]


def test_repeats_take_turns_and_fill_a_folder_for_each_script(profile):
    code, out, _ = profile("job.py", "other.py", "--repeat", "2")
    assert code == 0
    assert out.startswith("ran job.py\nran other.py\n" * 2)
    runs = [f"run-{n}.{ending}" for n in (1, 2) for ending in ("nsys-rep", "sqlite")]
    folders = [f"{name}/{run}" for name in ("job", "other") for run in runs]
    assert written() == ["comparison.html", *folders]


def test_repeats_never_mix_with_earlier_ones(profile, no_page):
    earlier_run("job/run-1.sqlite", "job/run-2.sqlite", "job/notes.txt")
    profile("job.py", "--repeat", "1")
    assert "job-2/run-1.sqlite" in written()
    assert len(old_files()) == 3
    profile("job.py", "--repeat", "1", "--force")
    assert old_files() == ["job/notes.txt"]


def test_each_rank_of_a_launcher_writes_its_own_files(profile, no_page, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("WORLD_SIZE", "4")
    profile("job.py")
    assert written() == [name.replace("job", "job-rank3") for name in RUN]


def test_script_named_like_an_option_is_run(profile, no_page):
    assert profile("./-dash.py").out == "ran ./-dash.py\n"
    assert "dash.sqlite" in written()


def test_each_run_has_its_own_tmpdir_and_the_safe_flags(profile, no_page):
    profile("job.py", "other.py", "--no-hook", "--nsys-arg=--trace=cuda")
    (first, arguments), (second, _) = nsys_call("job.nsys-rep"), nsys_call("other.nsys-rep")
    assert first != second
    assert arguments[1:-2] == [
        *("--sample=none", "--cpuctxsw=none", "--wait=primary", "--capture-range=cudaProfilerApi"),
        *("--capture-range-end=stop", "--trace=cuda"),
    ]


def test_environment_is_discarded_where_nsys_can(profile, no_page, stand_in):
    stand_in("can-discard")
    profile("job.py")
    assert "--discard-environment=true" in nsys_call("job.nsys-rep")[1]


def test_symbols_are_resolved_only_for_a_job_that_may_have_ranks(profile, no_page, stand_in):
    stand_in("can-discard")
    Path("other.py").write_text("backend = 'gloo'")
    profile("job.py", "other.py")
    assert "--resolve-symbols=false" in nsys_call("job.nsys-rep")[1]
    assert "--python-sampling=true" not in nsys_call("job.nsys-rep")[1]
    assert "--resolve-symbols=false" not in nsys_call("other.nsys-rep")[1]


def test_report_that_nsys_left_in_tmpdir_is_rescued(profile, no_page, stand_in):
    stand_in("stray")
    assert (profile("job.py").code, written()) == (0, RUN)


@pytest.mark.parametrize(
    ("fault", "kept", "told"),
    [
        ("no-report", [], "nsys wrote no report"),
        ("no-importer", ["job.qdstrm"], "QdstrmImporter -i out/job.qdstrm -o out/job.nsys-rep"),
        ("disk-full", ["job.nsys-rep"], "The report is kept as out/job.nsys-rep"),
    ],
)
def test_fault_of_nsys_is_explained_and_what_exists_is_kept(profile, stand_in, fault, kept, told):
    stand_in(fault)
    code, out, err = profile("job.py")
    assert (code, out, written()) == (2, "ran job.py\n", kept)
    assert told in err


def test_little_temporary_space_is_warned_of_first(profile, no_page, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=150 << 20))
    err = profile("job.py").err
    assert err.index("Only 150 MiB is free") < err.index("Wrote")


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ([], "Nothing to run"),
        (["job.py", "missing.py"], "missing.py does not exist"),
        (["a"], "a is not a .py file"),
        (["job.py", "--python", "no-such-python"], "--python names no-such-python"),
        (["--python", "python3", "--", "true"], "the command names its own Python"),
        (["--", "job.py"], "use `nsysan profile job.py`"),
        (["job.py", "--whole", "--steps", "3"], "do not go with --whole"),
        (["job.py", "--no-hook", "--stop-after-capture"], "do not go with --whole or --no-hook"),
        (["job.py", "--no-hook", "--calibrate"], "do not go with --whole or --no-hook"),
        (["job.py", "--no-isolation"], "for the run of --calibrate"),
        (["job.py", "--token=hunter2"], "job.py -- '--token=<removed>'"),
        (["job.py", "--nsys-arg=--duration=5"], "nsysan decides --duration"),
        (["job.py", "--nsys-arg=-oelsewhere"], "nsysan decides --output"),
        (["job.py", "--nsys-arg=cuda"], "one whole option"),
        (["job.py", "--epochs", "1"], "go after `--`: nsysan profile job.py -- --epochs 1"),
        (["job.py", "--profiler", "torch", "--whole"], "need --profiler nsys"),
        (["job.py", "--nsys", "no-such-nsys"], "Or record with PyTorch Profiler: --profiler torch"),
        (["job.py", "--nsys", "no-such-nsys"], "--nsys names no-such-nsys"),
        (["job.py", "-o", "job.py/out"], "Cannot write in job.py/out"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(profile, cli, tmp_path, arguments, told):
    before = listing(tmp_path)
    code, out, err = cli("profile", *arguments)
    assert (code, out, listing(tmp_path)) == (2, "", before)
    assert told in err
