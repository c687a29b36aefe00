"""A folder in place of a trace."""

import pytest
from support import kineto, timelines
from support.kineto import document, kernel, write

import nsysan
from nsysan._base.errors import NsysanError
from nsysan._formats.folders import choose, traces_in


def cycle(folder, worker, time, length=1):
    return write(folder / f"{worker}.{time}.pt.trace.json.gz", document(kernel(0, length)))


def test_the_only_trace(tmp_path):
    path = cycle(tmp_path / "run", "host_1", 5)
    (tmp_path / "hparams.json").write_text("{}")
    (path.parent / "metrics.json").write_text("{}")
    assert choose(tmp_path)[0] == choose(path.parent)[0] == path
    assert choose(tmp_path)[1] == []


def test_the_only_export(tmp_path, trace):
    path = trace.kernel(0, 10).write(tmp_path / "a.sqlite")
    assert choose(tmp_path)[0] == path


def test_the_newest_cycle_with_a_notice(tmp_path):
    cycle(tmp_path, "host_1", 1000, length=7)
    cycle(tmp_path, "host_1", 999)
    gaps = nsysan.open(tmp_path).gaps()
    assert gaps.devices[0].compute_ns == 7000
    assert any("host_1.1000.pt.trace.json.gz" in notice.message for notice in gaps.warnings)


def test_several_workers_point_to_ranks(tmp_path):
    cycle(tmp_path, "host_1", 5)
    cycle(tmp_path, "host_2", 5)
    with pytest.raises(NsysanError, match=r"2 traces.*nsysan ranks"):
        choose(tmp_path)[0]


@pytest.mark.parametrize(
    "command", ["diagnose", "gaps", "overlap", "steps", "ranks", "report", "compare"]
)
@pytest.mark.parametrize("name", ["train.sqlite", "train.pt.trace.json", "trace.json"])
def test_every_command_takes_the_folder_of_a_run(command, name, trace, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "run").mkdir()
    if name.endswith(".sqlite"):
        (folder / "train.nsys-rep").write_text("not read")
        timelines.training(trace).write(folder / name)
    else:
        write(folder / name, document(*kineto.training()))
    (folder / "train.html").write_text("<!doctype html>")
    (folder / "config.json").write_text('{"lr": 0.1}')
    code, _, err = cli(command, *[folder] * (1 + (command == "compare")))
    assert code == 0, err
    assert traces_in(folder) == [folder / name]
