import gzip
import json
import os
import re
import runpy
import subprocess
import sys
import weakref
from contextlib import contextmanager
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
nvtx = pytest.importorskip("nvtx")
pytest.importorskip("torchvision")

ROOT = Path(__file__).resolve().parents[2]
LADDER = ["baseline", "workers", "async", "streams", "prefetch"]
SMALL = ["--device", "cpu", "--warmup", "1", "--steps", "2"]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a workload in this process, which saves importing torch each time."""
    monkeypatch.syspath_prepend(ROOT / "workloads")
    monkeypatch.chdir(tmp_path)

    def run(name, *flags):
        script = str(ROOT / "workloads" / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [script, *SMALL, *flags])
        runpy.run_path(script, run_name="__main__")
        return dict(line.split(": ") for line in capsys.readouterr().out.splitlines())

    return run


@pytest.fixture
def ranges(monkeypatch):
    """The NVTX ranges now open, and each one so far as (path, colour)."""
    stack, seen = [], []

    @contextmanager
    def annotate(name, color):
        stack.append(name)
        seen.append(("/".join(stack), color))
        yield
        stack.pop()

    monkeypatch.setattr(nvtx, "annotate", annotate)
    return stack, seen


def test_all_five_reach_the_same_losses(run):
    (losses,) = {run(name, "--losses")["losses"] for name in LADDER}
    assert len(set(losses.split())) == 4  # warm-up, two steps, cool-down
    assert run("workers", "--losses", "--workers", "1")["losses"] == losses
    assert run("baseline", "--losses", "--seed", "1")["losses"] != losses


@pytest.mark.parametrize("name", LADDER)
def test_a_batch_range_encloses_the_parts_of_its_step(run, ranges, name):
    _, seen = ranges
    assert float(run(name)["steps/s"]) > 0
    expected = [
        ("Batch 2", "blue"),
        ("Batch 2/get batch", "red"),
        ("Batch 2/copy batch", "yellow"),
        ("Batch 2/Compute", "green"),
    ]
    if name == "prefetch":  # which has nothing to copy on the CPU
        del expected[2]
    assert [entry for entry in seen if entry[0].startswith("Batch 2")] == expected


def test_a_workers_shared_memory_is_released_in_copy_batch(run, ranges, monkeypatch):
    stack, _ = ranges
    released_in = []
    to = torch.Tensor.to

    def copy(tensor, *args, **kwargs):
        if tensor.dim() < 4 or not tensor.is_shared():
            return to(tensor, *args, **kwargs)
        weakref.finalize(tensor.untyped_storage(), lambda: released_in.append("/".join(stack)))
        return tensor.clone()

    monkeypatch.setattr(torch.Tensor, "to", copy)
    run("workers")
    assert released_in == [f"Batch {number}/copy batch" for number in range(4)]


def test_pytorch_profiler_records_exactly_the_profiled_steps(run):
    assert run("async", "--profiler", "torch")["trace"] == "async.pt.trace.json.gz"
    with gzip.open("async.pt.trace.json.gz") as file:
        events = json.load(file)["traceEvents"]
    marks = sorted((e["ts"], e["name"]) for e in events if e.get("cat") == "user_annotation")
    names = [name for _, name in marks if not re.match("Optimizer|enumerate", name)]
    parts = ["get batch", "copy batch", "Compute"]
    assert names == ["ProfilerStep#0", "Batch 1", *parts, "ProfilerStep#1", "Batch 2", *parts]


def test_no_steps_is_refused(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("baseline", "--steps", "0")
    assert "--steps: must be at least 1" in capsys.readouterr().err


def test_a_missing_gpu_points_to_the_cpu_run(run, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        run("baseline", "--device", "cuda")
    assert "add --device cpu" in capsys.readouterr().err


def test_prefetch_runs_from_a_checkout_that_is_not_installed(tmp_path):
    # -S skips the .pth file of an editable install; PYTHONPATH keeps the other packages.
    packages = [path for path in sys.path if path and not Path(path, "nsysan").exists()]
    done = subprocess.run(
        [sys.executable, "-S", ROOT / "workloads" / "prefetch.py", *SMALL],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([*packages, torch.__path__[0] + "/.."])},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert re.fullmatch(r"steps/s: \d+\.\d{3}\n", done.stdout), done.stderr


@pytest.mark.parametrize("odd", [2.0000001, float("nan")])
def test_the_loss_check_names_a_workload_that_differs(monkeypatch, odd):
    main = runpy.run_path(str(ROOT / "benchmarks" / "same_losses.py"))["main"]
    monkeypatch.setitem(
        main.__globals__, "losses", lambda name, _: [1.0, odd if name == "streams" else 2.0]
    )
    monkeypatch.setattr(sys, "argv", ["same_losses.py"])
    with pytest.raises(SystemExit, match=r"of baseline: streams\.$"):
        main()
