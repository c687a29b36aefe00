import lzma
import shlex
import sys

import pytest
from capture.running import PROGRAMS, Profile
from support.fixtures import DATA

from nsysan._base.errors import NsysanError
from nsysan._capture.locate import find_nsys


@pytest.fixture(scope="session")
def nsys():
    try:
        return find_nsys()
    except NsysanError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def start(nsys, tmp_path_factory):
    """Starts `nsysan profile` under the real nsys, in a new folder that holds `files`."""
    runs = []

    def start(*arguments, files=None, **more):
        folder = tmp_path_factory.mktemp("run")
        for name, text in (files or {}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        runs.append(Profile(folder, nsys, *arguments, **more))
        return runs[-1]

    yield start
    for run in runs:
        run.kill()


@pytest.fixture(scope="module")
def profile(start):
    return lambda *arguments, **more: start(*arguments, **more).finish()


@pytest.fixture(scope="session")
def gpu_export(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "gpu.sqlite"
    path.write_bytes(lzma.decompress((DATA / "workers.sqlite.xz").read_bytes()))
    return path


@pytest.fixture
def stand_in(tmp_path, tmp_path_factory, monkeypatch, gpu_export):
    """Work in `tmp_path` with an nsys that "records" a GPU. Call it to choose a fault."""
    program = tmp_path_factory.mktemp("nsight") / "target" / "nsys"
    program.parent.mkdir()
    command = shlex.join([sys.executable, "-S", str(PROGRAMS / "stand_in_nsys.py")])
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("NSYSAN_NSYS", str(program))
    monkeypatch.setenv("NSYS_STAND_IN_EXPORT", str(gpu_export))
    monkeypatch.chdir(tmp_path)

    def behave(fault):
        monkeypatch.setenv("NSYS_STAND_IN_FAULT", fault)

    behave.path = program
    return behave
