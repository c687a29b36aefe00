"""Fixtures shared by the tests."""

import lzma
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from support.builder import TraceBuilder

DATA = Path(__file__).parents[1] / "data"


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def new_trace(tmp_path_factory):
    """Makes builders, for tests that need several. Files go outside `tmp_path`."""
    return lambda: TraceBuilder(tmp_path_factory.mktemp("trace"))


@pytest.fixture
def trace(new_trace):
    return new_trace()


@pytest.fixture(params=["sqlite3", "adbc"])
def each_driver(request, monkeypatch):
    """Runs a test with the driver of small exports, and with that of large ones."""
    limit = 0 if request.param == "adbc" else 2**62
    monkeypatch.setattr("nsysan._formats.nsys.database._ADBC_FROM_BYTES", limit)


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The path of a recording in tests/data: "clean", "workers.pt.trace" or a whole file name."""
    folder = tmp_path_factory.mktemp("recorded")

    def find(name):
        if (packed := DATA / f"{name}.sqlite.xz").exists():
            path = folder / f"{name}.sqlite"
            if not path.exists():
                path.write_bytes(lzma.decompress(packed.read_bytes()))
            return path
        for path in (DATA / f"{name}.json.gz", DATA / name):
            if path.exists():
                return path
        raise FileNotFoundError(f"tests/data has no recording {name}")

    return find


@pytest.fixture
def cli(monkeypatch, capfd):
    """Run the real `main()` in this process: `code, out, err = cli("gaps", path)`."""
    from nsysan._cli.app import main

    def run(*args):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["nsysan", *map(str, args)])
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
        return Result(code, *capfd.readouterr())

    return run


@pytest.fixture
def runner():
    from nsysan._capture.launch import Permissions, Sandbox
    from nsysan._tune.runs import Runner

    with Sandbox(Permissions()) as sandbox:
        yield Runner(sandbox)
