"""A trial reads its own writes, and nobody else ever does."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import product
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
WRITER = Path(__file__).parent / "programs" / "writer.py"
SHELL = """
echo new > best.pt; rm -rf out; mv runs runs.old; chmod 0 log.csv; touch -d 2001-01-01 weights.bin
truncate -s 0 old.txt; echo new > linked.pt; echo new > "$HOME/made"; cat best.pt; true
"""
NATIVE = """
import torch
torch.save({"step": 7}, "best.pt")
print(torch.load("best.pt", mmap=True), sum(torch.utils.data.DataLoader(range(9), num_workers=2)))
"""
IMPORTER = """
import os, sys
compiled = []
sys.addaudithook(lambda event, more: event == "compile" and compiled.append(more[1]))
import fresh, stale, installed
print([os.path.basename(each) for each in compiled])
"""


def furnish(host):
    outside = host.root / "outside"
    names = ("best.pt", "log.csv", "weights.bin", "old.txt", "out/run/final.pt", "runs/1/events")
    for path in (*(host.project / name for name in names), outside / "elsewhere.txt"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"a week's {path.name}\n")
    (outside / "data").mkdir()
    for name in ("data/sample", "target.pt"):
        (outside / name).write_text("precious")
    (host.project / "data").symlink_to(outside / "data")
    (host.project / "linked.pt").symlink_to(outside / "target.pt")
    with closing(sqlite3.connect(host.project / "losses.db")) as database:
        database.executescript("create table losses (loss); insert into losses values (1)")
    return outside


def test_each_run_sees_what_a_real_one_does_and_changes_nothing(host):
    command = [sys.executable, WRITER, furnish(host)]
    before = host.snapshot()
    result = host.trial(*command, flags=["--twice"])
    assert (result["failure"], result["isolation"]) == (None, host.level), result["failure"]
    assert host.snapshot() == before
    real = subprocess.check_output(command, cwd=host.project, env=host.env, text=True)
    first, second = result["outputs"]
    assert first == second == real.strip()
    assert host.snapshot() != before


def test_other_programs_change_nothing_and_succeed_under_an_overlay(host):
    furnish(host)
    before = host.snapshot()
    (output,) = host.trial("sh", "-c", SHELL)["outputs"]
    assert host.snapshot() == before
    assert (output == "new") == (host.level == "overlay"), output


def test_torch_saves_loads_and_has_workers(host):
    furnish(host)
    before = host.snapshot()
    assert host.python(NATIVE)[0].endswith("{'step': 7} tensor([36])")
    assert host.snapshot() == before


def test_a_write_that_is_not_redirected_is_explained(new_host):
    failure = new_host("docker").trial("sh", "-c", "mkdir out")["failure"]
    assert "A write may have been refused" in failure
    assert "--no-isolation" in failure


@pytest.mark.parametrize("was_warm", [False, True])
def test_compile_caches_stay_warm_and_the_users_own_are_not_written(host, was_warm):
    if was_warm:
        (host.home / ".triton/cache").mkdir(parents=True)
    before = host.snapshot()
    compiler = 'cd "${TRITON_CACHE_DIR:-$HOME/.triton/cache}" && ls && touch kernel'
    assert host.trial("sh", "-c", compiler, flags=["--twice"])["outputs"] == ["", "kernel"]
    assert host.snapshot() == before


@pytest.mark.parametrize("unwritten", ["", "1"])
def test_a_module_is_compiled_once_for_all_runs_and_not_at_all_if_it_came_so(host, unwritten):
    host.env |= {"PYTHONDONTWRITEBYTECODE": unwritten, "PYTHONPYCACHEPREFIX": ""}
    for name in ("fresh", "stale", "installed"):
        (source := host.project / f"{name}.py").write_text("")
        os.utime(source, (0, 1000))
    compiler = [sys.executable, "-m", "py_compile", "stale.py", "installed.py"]
    subprocess.run(compiler, cwd=host.project, env=host.env, check=True)
    os.utime(host.project / "stale.py", (0, 2000))
    before = host.snapshot()
    assert host.python(IMPORTER, flags=["--twice"]) == ["['fresh.py', 'stale.py']", "[]"]
    assert host.snapshot() == before


def test_a_module_that_the_program_rewrites_is_read_anew(new_host):
    code = (
        "import importlib, pathlib\n"
        "for n in range(5):\n"
        "    pathlib.Path('made.py').write_text(f'print({n})'); importlib.invalidate_caches()\n"
        "    importlib.reload(made) if n else (made := importlib.import_module('made'))"
    )
    assert new_host("as_it_is").python(code)[0].split() == list("01234")


def test_data_staged_in_tmpdir_or_shared_memory_is_seen_and_kept(host):
    staged = Path("/dev/shm", f"nsysan-test-{os.urandom(4).hex()}")
    code = (
        "import os, subprocess, sys\n"
        "for path in (sys.argv[1], os.environ['TMPDIR'] + '/staged'):\n"
        "    print(open(path).read())\n"
        "    subprocess.run(['sh', '-c', 'echo > $0; rm $0', path], capture_output=True)\n"
    )
    try:
        for path in (staged, host.temp / "staged"):
            path.write_text("data")
        assert host.python(code, staged) == ["data\ndata"]
        assert staged.read_text() == (host.temp / "staged").read_text() == "data"
    finally:
        staged.unlink()


def test_project_with_a_mount_beneath_it_and_tmpdir_in_shared_memory(new_host):
    host = new_host("as_it_is")
    (host.project / "data").mkdir()
    host.env["TMPDIR"] = "/dev/shm"
    before, inner = host.snapshot(), host.command
    mount = 'mount -t tmpfs none data && echo kept > data/a && "$@" && test "$(cat data/a)" = kept'
    host.command = lambda *line: ["unshare", "-Urm", "sh", "-c", mount, "sh", *inner(*line)]
    host.level = "read_only"
    code = "import os; open('new', 'w'); os.system('rm data/a'); print(sorted(os.walk('.')))"
    assert host.python(code) == ["[('.', ['data'], ['new']), ('./data', [], [])]"]
    assert host.snapshot() == before


def test_a_run_that_fills_the_disk_is_ended_with_the_remedy(host):
    inner, mount = host.command, 'mount -t tmpfs -o size=8m none "$TMPDIR" && exec "$@"'
    host.command = lambda *line: ["unshare", "-Urm", "sh", "-c", mount, "sh", *inner(*line)]
    code = (
        "import time\ntry: open('big', 'wb').write(bytes(1 << 24))\nexcept OSError: time.sleep(99)"
    )
    failure = host.trial(sys.executable, "-c", code)["failure"]
    assert failure.startswith(f"filled the disk of {host.temp}")
    assert "Point TMPDIR at" in failure


def test_without_means_nothing_runs_unless_isolation_is_waived(new_host):
    host = new_host("bare")
    for command in (("tune", "--yes"), ("profile", "--profiler", "torch", "--calibrate")):
        line = host.command("-m", "nsysan", *command, "--", "touch", "ran")
        done = subprocess.run(line, cwd=host.project, capture_output=True, text=True)
        assert (done.returncode, list(host.project.iterdir())) == (2, [])
        assert "--no-isolation" in done.stderr
    assert host.trial("touch", "ran", flags=["--none"])["isolation"] == "none"
    assert (host.project / "ran").exists()


@pytest.mark.parametrize(
    ("kind", "broken", "breach"),
    [
        ("old", "view.View._make_read_only = lambda _: None", "a write reached"),
        ("docker", "landlock._restrict = lambda *_: landlock.linux.forgo_privileges()", "a write"),
        ("docker", "gate.Gate._connection_fault = lambda *_: 0", "a connection got out"),
    ],
)
def test_the_canary_stops_an_isolation_that_does_not_hold(new_host, kind, broken, breach):
    host = new_host(kind)
    (host.root / "sitecustomize.py").write_text(
        f"from nsysan._capture.isolation import gate, landlock, view\n{broken}\n"
        + "landlock._version = lambda: open('/none')" * (kind == "old")
    )
    host.env |= {"PYTHONPATH": str(host.root), "PYTHONDONTWRITEBYTECODE": "1"}
    before = host.snapshot()
    assert breach in host.trial("touch", "ran")["failure"]
    assert host.snapshot() == before


def test_a_data_set_that_the_first_run_only_read_is_not_overlaid_in_the_second(new_host):
    host = new_host("user")
    for folder, n in product(("data", "cache"), range(40)):
        (host.project / folder / str(n % 4)).mkdir(parents=True, exist_ok=True)
        (host.project / folder / str(n % 4) / str(n)).touch()
    code = (
        "import glob, os\n"
        "for path in glob.glob('*/*/*'): open(path).close()\n"
        "open('cache/0/0', 'w').close()\n"
        "print(*(os.access(folder, os.W_OK) for folder in ('.', 'data', 'cache')))"
    )
    assert host.python(code, flags=["--twice"]) == ["True True True", "True False True"]
