"""The probe against the real allocator and real kernels."""

import subprocess
import sys

import pytest
from capture.running import PROGRAMS

import nsysan

pytestmark = pytest.mark.gpu
MODELS = PROGRAMS / "probed" / "models.py"
OPTIONS = ("--python", sys.executable, "--steps", "4")
JOBS = [("gpt", "8"), ("resnet", "32"), ("mlp", "4096")]


@pytest.fixture
def diagnose(start):
    def diagnose(script, *arguments):
        run = start(*OPTIONS, script, *(("--", *arguments) if arguments else ()))
        assert run.process.wait(900) == 0, run.err
        return nsysan.open(run.folder / f"{script.stem}.sqlite").diagnose(), run.out

    return diagnose


@pytest.mark.parametrize("job", [*JOBS, *((*job, "compile") for job in JOBS[:2])])
def test_peak_and_flops(diagnose, job):
    result, out = diagnose(MODELS, *job)
    flops, peak = map(float, out.splitlines()[0].split())
    assert result.memory.peak_bytes == pytest.approx(peak, rel=0.02)
    assert result.memory.lines
    assert result.work.flops_per_step == pytest.approx(flops, rel=0.05), result.work.unknown
    assert result.work.mfu or "no published peak" in result.work.unknown["mfu"]
    if "compile" not in job:
        in_modules = sum(each.total_ns for each in result.work.modules if "." not in each.name)
        assert 0.3 < in_modules / (result.devices[0].compute_ns / 4) < 1.1


@pytest.mark.parametrize("job", JOBS)
def test_largest_batch_runs_and_is_within_a_fifth_of_the_true_one(diagnose, job):
    def alone(batch):
        command = [sys.executable, MODELS, job[0], str(batch), "small"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    largest = diagnose(MODELS, *job, "small")[0].memory.largest_batch
    assert alone(largest).returncode == 0
    assert "OutOfMemoryError" in alone(int(largest / 0.8) + 1).stderr


def test_running_out_of_memory_names_the_models_lines(profile):
    run = profile(*OPTIONS, MODELS, "--", "gpt", "2048", "small")
    assert "GB at models.py:" in " ".join(run.err.split())


def test_padding_and_checkpointing_come_before_anything_else(diagnose):
    result, _ = diagnose(MODELS.with_name("padded.py"))
    assert [each.id for each in result.work.savings[:2]] == ["less_padding", "no_checkpointing"]
    first = result.summary.partition(". ")[0]
    assert "padding" in first
    assert "checkpointing" in first
