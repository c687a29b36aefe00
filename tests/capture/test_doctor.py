import re
import shutil
from types import SimpleNamespace

import pytest

from nsysan._capture import locate

SMI = """case "$1" in *driver*) printf '580.1\\n580.1\\n';; *) printf 'H100\\nH100\\n';; esac"""
TORCH = """echo 'a warning'; echo '["2.11", "13.0", true]'"""


@pytest.fixture
def machine(stand_in, tmp_path, monkeypatch):
    """A healthy machine, on whose PATH `machine(name, script)` puts or removes a program."""

    def program(name, script):
        path = tmp_path / name
        path.unlink(missing_ok=True)
        if script is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)
        return path

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5 << 30))
    program("nvidia-smi", SMI)
    program("python", TORCH)
    return program


def checks(out):
    rows = re.findall(r"^(ok|FAILED|unknown) +(.{12})(.*(?:\n {21}.*)*)", out, re.MULTILINE)
    return {name.strip(): (word, " ".join(detail.split())) for word, name, detail in rows}


def not_ok(out):
    return {name: word for name, (word, _) in checks(out).items() if word != "ok"}


def test_healthy_machine_is_ready(cli, machine):
    code, out, _ = cli("doctor")
    assert (code, not_ok(out)) == (0, {})
    assert list(checks(out)) == ["nsys", "importer", "driver", "GPU", "torch", "temp space"]
    assert checks(out)["GPU"] == ("ok", "2 × H100")
    assert "Ready to record" in out


def test_real_nsys_and_its_importer_pass(cli, nsys, machine):
    found = checks(cli("doctor", "--nsys", nsys).out)
    assert (found["nsys"][0], found["importer"][0]) == ("ok", "ok")


@pytest.mark.parametrize(
    ("name", "script", "failed", "remedy"),
    [
        ("nvidia-smi", None, {"driver": "FAILED", "GPU": "unknown"}, "Install NVIDIA's driver"),
        ("nvidia-smi", "echo mismatch; exit 18", {"driver": "FAILED", "GPU": "unknown"}, "Reboot"),
        ("nvidia-smi", "echo No devices were found; exit 6", {"GPU": "FAILED"}, "scheduler"),
        ("python", None, {"torch": "FAILED"}, "--python"),
        ("python", "exit 1", {"torch": "FAILED"}, "Install it there"),
        ("python", """echo '["2.11", null, false]'""", {"torch": "FAILED"}, "a CUDA build"),
        ("python", """echo '["2.11", "13.0", false]'""", {"torch": "FAILED"}, "supports CUDA 13"),
    ],
)
def test_each_failure_has_its_remedy(cli, machine, name, script, failed, remedy):
    machine(name, script)
    code, out, _ = cli("doctor")
    assert (code, not_ok(out)) == (1, failed)
    assert remedy in checks(out)[next(iter(failed))][1]


def test_another_program_is_not_taken_for_nsys(cli, machine):
    code, out, _ = cli("doctor", "--nsys", machine("other", "echo hello"))
    assert (code, not_ok(out)) == (1, {"nsys": "FAILED", "importer": "unknown"})
    assert "--profiler torch" in out


def test_importer_is_missing_or_lacks_a_library(cli, machine, stand_in):
    stand_in("no-importer")
    assert "with its host folder" in checks(cli("doctor").out)["importer"][1]
    machine(stand_in.path.parents[1] / "host" / "QdstrmImporter", "")
    machine("ldd", "echo '    libdw.so.1 => not found'")
    assert "cannot load libdw.so.1. Install libdw1" in checks(cli("doctor").out)["importer"][1]


def test_little_temporary_space_fails(cli, machine, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=150 << 20))
    out = cli("doctor").out
    assert not_ok(out) == {"temp space": "FAILED"}
    assert "Point TMPDIR" in checks(out)["temp space"][1]


def test_nsys_is_found_by_flag_variable_path_then_newest_install(machine, monkeypatch, tmp_path):
    flag, variable, on_path = (machine(name, "") for name in ("flag", "variable", "nsys"))
    _, newest = (machine(f"installs/{version}/nsys", "") for version in ("2025.9", "2025.10"))
    monkeypatch.setattr(locate, "_USUAL_PLACES", [f"{tmp_path}/installs/*/nsys"])
    monkeypatch.setenv("NSYSAN_NSYS", str(variable))
    assert (locate.find_nsys(flag), locate.find_nsys()) == (flag, variable)
    monkeypatch.delenv("NSYSAN_NSYS")
    assert locate.find_nsys() == on_path
    on_path.unlink()
    assert locate.find_nsys() == newest
