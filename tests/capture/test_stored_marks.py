"""Traces that users keep must open in every later release.

They were recorded on an H200 or H100, with marks of format 1. Never record them again: add more.
"""

import pytest

import nsysan
from nsysan._formats import registry
from nsysan._model.events import Role, Site

# The rates are each job's own, by CUDA events.
PLANTED = {
    "item": (12.09, "host_sync", "plain.py:18", "`loss.item()` at plain.py:18"),
    "loader": (7.31, "input_pipeline", "data.py:28", "DataLoader at data.py:28 has 2 workers"),
    "checkpoint": (10.70, "blocking_io", "with_trainer.py:36", "with_trainer.py:36"),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_steps_and_the_planted_line_are_found(recorded, fault):
    rate, verdict, location, words = PLANTED[fault]
    trace = nsysan.open(recorded(f"marks-v1-{fault}"))
    steps, diagnosis = trace.steps(), trace.diagnose()
    assert [step.name for step in steps.steps] == [f"step {n}" for n in range(10, 30)]
    assert (steps.source, steps.steps_per_s) == ("hook", pytest.approx(rate, rel=0.005))
    assert (diagnosis.verdict, diagnosis.findings[0].locations[0]) == (verdict, location)
    assert words in diagnosis.summary


@pytest.mark.parametrize("name", ["marks-v1-samples", "marks-v1-loader.pt.trace"])
def test_both_profilers_name_the_slow_loader_and_its_slow_line(recorded, name):
    diagnosis = nsysan.open(recorded(name)).diagnose()
    finding = diagnosis.findings[0]
    assert (diagnosis.verdict, finding.locations) == ("input_pipeline", ["data.py:28"])
    assert "`__getitem__()` at data.py:22" in " ".join(finding.evidence)


def test_python_samples_of_a_scrubbed_recording_tell_the_users_frames(recorded):
    events = registry.read(recorded("marks-v1-samples"))
    frames = {
        frame for inner in set(events.samples.frame.tolist()) for frame in events.stack(inner)
    }
    assert {frame.file for frame in frames if frame.own} <= {"wide.py", "harness.py", "turns.py"}
    assert any(frame.own for frame in frames)
    assert any(frame.file.startswith("torch/") for frame in frames)


def test_the_librarys_line_is_read_beside_the_users(recorded):
    finding = nsysan.open(recorded("marks-v1-checkpoint")).diagnose().findings[0]
    assert "by a library, at transformers/" in " ".join(finding.evidence)


def test_every_kind_of_range_and_place_is_read(recorded):
    events = registry.read(recorded("marks-v1-stalls"))
    # This recording is older than the probe, whose ranges test_probe.py reads.
    stored = {r for r in Role if r >= Role.STEP and not Role.MODULE_FORWARD <= r <= Role.DECODE}
    assert set(events.ranges.role.tolist()) >= stored
    file = "tests/capture/programs/train.py"
    assert set(events.sites) >= {
        Site(file, 29, None, num_workers=2, pin_memory=False, prefetch_factor=2, batch_size=4),
        Site(file, 51, ".to(...)"),
        Site(file, 70, "loss.item()"),
        Site(file, 76, "torch.save"),
        Site(file, 77, "empty_cache()"),
    }


@pytest.mark.parametrize(("text", "rate"), [("46.5", 46.5), ("-1.0", None), ("NaN", None)])
def test_speed_without_a_profiler_is_read_from_a_scrubbed_export(cli, trace, tmp_path, text, rate):
    trace.kernel(0, 10).mark(f'calibration {{"steps_per_s":{text}}}', 1, domain="nsysan.v1")
    assert cli("export", "--scrub", trace.write(), "-o", tmp_path / "copy.sqlite").code == 0
    assert registry.read(tmp_path / "copy.sqlite").capture.unprofiled_steps_per_s == rate
