"""The accuracy benchmark's bookkeeping, with nsysan's command line scripted."""

import importlib
import json
import lzma
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).resolve().parents[2] / "benchmarks" / "accuracy"
GUESS = {"expected": 21.0, "low": 19.0, "high": 22.0}
PAGE = """\
Intro
<!-- recorded:start -->
stale
<!-- recorded:end -->
After
"""


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


@pytest.fixture
def main(load, monkeypatch):
    def main(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        load(name).main()

    return main


@pytest.fixture
def cli(load, monkeypatch, tmp_path):
    """Every run does 20 steps/s. Notes what results.json held as each run began."""
    names = {run.flags: name for name, run in load("pairs").RUNS.items()}
    state = SimpleNamespace(saved_before={}, broken=set(), guess=GUESS)

    def nsysan(command, *arguments):
        if command == "profile":
            name = names[" ".join(arguments[arguments.index("--") + 1 :])]
            results = tmp_path / "results.json"
            state.saved_before[name] = results.exists() and json.loads(results.read_text())
            if name in state.broken:
                raise load("commands").CommandError("out of memory")
            return "steps: 24\nsteps/s: 20.000\n", ""
        if command == "export":
            assert "--scrub" in arguments
            arguments[-1].write_bytes(b"scrubbed")
        answer = {"steps_per_s": state.guess, "verdict": "healthy", "devices": [{"name": "GPU X"}]}
        return json.dumps(answer), ""

    for module in ("commands", "record"):
        monkeypatch.setattr(load(module), "nsysan", nsysan)
    return state


@pytest.fixture
def page(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    return tmp_path / "page.md"


def test_every_prediction_is_on_disk_before_its_fixed_run_starts(load, main, cli, tmp_path):
    main("record", "-o", tmp_path)
    assert list(cli.saved_before) == list(load("pairs").RUNS)
    for name, pair in load("pairs").PAIRS.items():
        assert cli.saved_before[pair.measured_in]["pairs"][name]["predicted"] == GUESS


def test_a_failed_run_stops_nothing_and_stays_in_the_table(main, cli, tmp_path, page):
    cli.broken = {"gpt-slow-host"}
    with pytest.raises(SystemExit, match=r"in part: gpt-slow-host$"):
        main("record", "-o", tmp_path, "--only", "host-work", "empty-cache")
    truth = json.loads((tmp_path / "truth.json").read_text())
    assert truth["predictions"] == [
        {
            "trace": "gpt-empty-cache",
            "fixes": ["keep_allocator_cache"],
            "measured_in": "gpt",
            "tolerance": 0.03,
            "steps_per_s": 20.0,
        }
    ]
    assert lzma.decompress((tmp_path / truth["traces"]["gpt"]["file"]).read_bytes()) == b"scrubbed"

    main("table", tmp_path / "results.json", "--page", page)
    text = page.read_text(encoding="utf-8")
    assert "| `gpt-slow-host` | `remove_host_work` | – | failed | – | 20.00 | – | – |" in text
    assert "| 20.00 | 21.00 | 19.00 to 22.00 | 20.00 | +5.0% | yes |" in text
    assert "1 of 2 within the predicted range." in text
    assert "Recorded on GPU X." in text
    assert "stale" not in text
    assert text.endswith(PAGE[PAGE.index("<!-- recorded:end") :])


@pytest.mark.parametrize(
    ("guess", "cells"),
    [
        ({"expected": 18.0, "low": 17.0, "high": 19.0}, "| 20.00 | -10.0% | **no** |"),
        (dict.fromkeys(GUESS), "| cannot predict | – | 20.00 | – | – |"),
    ],
)
def test_a_pair_whose_trace_is_at_hand_is_predicted_afresh_and_marked(
    main, cli, tmp_path, page, guess, cells
):
    main("record", "-o", tmp_path, "--only", "sync")
    cli.guess = guess
    main("table", tmp_path / "results.json", "--fitted", tmp_path / "truth.json", "--page", page)
    text = page.read_text(encoding="utf-8")
    assert "All: 0 of 1 within" in text
    assert f"{cells} yes |" in text


def test_a_later_recording_adds_its_rows_and_completes_a_cut_one(main, cli, tmp_path, page):
    cut, later = (tmp_path / name / "results.json" for name in ("cut", "later"))
    main("record", "-o", cut.parent, "--only", "sync", "host-work")
    results = json.loads(cut.read_text())
    results["runs"]["gpt"] |= {"started_at": None, "steps_per_s": None}
    cut.write_text(json.dumps(results))
    main("table", cut, "--page", page)
    assert "1 more pairs were never started" in page.read_text(encoding="utf-8")

    main("record", "-o", later.parent, "--only", "sync", "host-work")
    main("table", cut, later, "--page", page)
    assert "3 of 3 within" in page.read_text(encoding="utf-8")
    assert "never started" not in page.read_text(encoding="utf-8")


def test_earlier_results_are_never_overwritten(main, cli, tmp_path):
    (tmp_path / "results.json").write_text("{}")
    with pytest.raises(SystemExit, match="2"):
        main("record", "-o", tmp_path)
    assert (tmp_path / "results.json").read_text() == "{}"


def test_a_page_without_markers_is_refused(main, cli, tmp_path, page):
    main("record", "-o", tmp_path, "--only", "sync")
    page.write_text("Prose only")
    with pytest.raises(SystemExit, match="recorded:start"):
        main("table", tmp_path / "results.json", "--page", page)


def test_the_job_accepts_the_flags_of_every_run(load, monkeypatch):
    pytest.importorskip("torch")
    parsed = set()
    for run in load("pairs").RUNS.values():
        monkeypatch.setattr(sys, "argv", ["job.py", *run.flags.split()])
        parsed.add(str(load("job").parse()))
    assert len(parsed) == len(load("pairs").RUNS)


@pytest.mark.parametrize(
    "flags",
    [
        "--model gpt --item --work-ms 1 --save-every 4 --empty-cache --features blocking",
        "--model vit --workers 1 --copy stream",
    ],
)
def test_the_job_trains_on_the_cpu(load, main, monkeypatch, capsys, flags):
    pytest.importorskip("torch")
    models = load("models")
    for name in ("gpt", "vit"):
        small = models.Config(1, width=64, length=4, classes=10, batch_size=2, images=name == "vit")
        monkeypatch.setitem(models.MODELS, name, small)
    main("job", "--device", "cpu", "--steps", "2", *flags.split())
    steps, speed = capsys.readouterr().out.splitlines()
    assert steps == "steps: 2"
    assert float(speed.removeprefix("steps/s: ")) > 0
