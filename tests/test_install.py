"""What a user gets: nsysan installed away from the checkout, from a wheel or a git URL."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]


def run(*command, cwd):
    # PYTHONPATH could lead back to the checkout, and a git hook's variables to its repository.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, uncommitted edits included, committed afresh under its ignore rules."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    folder = tmp_path_factory.mktemp("repository")
    for entry in ROOT.iterdir():
        if entry.name == "src":
            shutil.copytree(entry, folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
        elif entry.is_file() and entry.name != ".git":
            shutil.copy(entry, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--message", "Snapshot", cwd=folder)
    return folder


@pytest.fixture
def wheel(repository, tmp_path):
    # `build` makes the wheel from an sdist, so this covers both.
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository, cwd=tmp_path)
    (path,) = (tmp_path / "dist").glob("*.whl")
    return path


@pytest.fixture
def git_url(repository):
    return f"git+{repository.as_uri()}"


def install(source, folder):
    """Install into a new environment that borrows this one's dependencies."""
    venv.create(folder, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
    scripts = Path(paths["scripts"])
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    run(*pip, "install", "--no-deps", source, cwd=folder)
    Path(paths["purelib"], "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return scripts


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_demo_and_gaps_run_outside_the_checkout(source, request, tmp_path):
    scripts = install(request.getfixturevalue(source), tmp_path / "env")
    found = run(scripts / "python", "-c", "import nsysan; print(nsysan.__file__)", cwd=tmp_path)
    assert Path(found.strip()).is_relative_to(tmp_path / "env")

    comparison = run(scripts / "nsysan", "demo", cwd=tmp_path)
    for name in ("baseline", "workers", "async", "streams", "prefetch"):
        assert name in comparison
    assert list((tmp_path / "nsysan-demo").glob("*.html"))

    gaps = run(scripts / "nsysan", "gaps", "nsysan-demo/baseline.sqlite", cwd=tmp_path)
    assert "get batch" in gaps
