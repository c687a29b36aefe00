"""Fixes that pass their first steps, and change the program only later."""

import json
import subprocess
import sys

import pytest

from nsysan._tune.rehearsal import RunRecord

SCRIPT = """\
import os, time, torch
from torch.utils.data import DataLoader

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 4000

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.randn(8) + index / 4000

def rare():
    print("never")

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
if resumes := os.path.exists("last.pt"):
    optimizer.load_state_dict(torch.load("last.pt"))
loader, epoch, seen = DataLoader(Data(), 2, shuffle=True), 0, []
while epoch < 90:
    for x in loader:
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
    schedule.step()
    epoch += 1
    torch.save(optimizer.state_dict(), %r)
%s
"""


def tune(folder, last_line, saved="last.pt"):
    (folder / "train.py").write_text(SCRIPT % (saved, last_line))
    command = [sys.executable, "-m", "nsysan", "tune", "--json", "--python", sys.executable]
    return json.loads(subprocess.check_output([*command, "train.py"], cwd=folder))


@pytest.mark.slow
def test_a_safe_fix_is_kept_and_what_never_ran_is_listed(tmp_path):
    result = tune(tmp_path, "print('done')")
    assert "num_workers" in result["diff"] and "islice" not in result["diff"]
    assert result["unreached"] == ["train.py:13"]  # So it has resumed, too.
    assert "ran to its end" in result["check"]
    assert [warning["id"] for warning in result["warnings"]] == ["random_stream", "no_gpu"]


@pytest.mark.slow
def test_a_fix_that_breaks_the_last_line_is_dropped_with_the_reason(tmp_path):
    result = tune(tmp_path, "assert not loader.num_workers, 'workers'")
    (dropped,) = [rung for rung in result["rungs"] if rung["fixes"]]
    assert (dropped["kept"], result["patch"]) == (False, None)
    assert "to the end. It crashed: AssertionError: workers" in dropped["reason"]


@pytest.mark.slow
def test_a_fix_that_breaks_only_after_a_resume_is_dropped(tmp_path):
    result = tune(tmp_path, "assert not (resumes and loader.num_workers), 'resumed'")
    (dropped,) = [rung for rung in result["rungs"] if rung["fixes"]]
    assert "to the end. It crashed: AssertionError: resumed" in dropped["reason"]


@pytest.mark.slow
def test_a_program_that_does_not_resume_by_itself_starts_once_with_the_fixes(tmp_path):
    last_line = "assert not (os.path.exists('ran') and loader.num_workers)"
    result = tune(tmp_path, f"{last_line}\nopen('ran', 'w')", saved="elsewhere.pt")
    assert "num_workers" in result["diff"]


@pytest.mark.slow
def test_a_second_start_that_has_not_resumed_ends_at_its_first_update(tmp_path):
    result = tune(tmp_path, "open('ran', 'x')", saved="elsewhere.pt")
    assert "ran to its end" in result["check"]


@pytest.mark.slow
def test_validation_that_keeps_gradients_for_nothing_is_named(tmp_path):
    passes = [
        "model(x).sum().backward()",
        "torch.autograd.grad(model(x).sum(), model.weight)",
        "torch.no_grad()(model)(x)",
        "model(torch.nn.Identity()(x))",
    ]
    lines = "".join(f"model.eval(); {each}; model.train()\n" for each in passes)
    warnings = tune(tmp_path, lines + "model(x).sum().backward()")["warnings"]
    (said,) = [each["message"] for each in warnings if each["id"] == "idle_gradients"]
    assert said.startswith("At train.py:33 a model in eval mode")


def record(failure=None, **changed):
    notes = {"samples": 7, "rates": ["0.1"], "saves": ["w float32"], "losses": 2.0, "updates": 1.0}
    return RunRecord(failure, [json.dumps([k, "it", v]) for k, v in (notes | changed).items()])


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        ({"losses": 2.1, "updates": 1.2}, []),
        ({"samples": 8}, ["It gives other samples in it."]),
        ({"rates": ["0.05"]}, ["It has another learning rate in it."]),
        ({"saves": ["w bfloat16"]}, ["What it saves has other keys, shapes or types."]),
        ({"losses": float("nan")}, ["Its losses become NaN or infinite."]),
        ({"updates": 0.5}, ["The changes of its weights are 50% off, where 25% is allowed."]),
        ({"failure": "crashed."}, ["It crashed."]),
    ],
)
def test_each_difference_is_named(changed, said):
    assert list(record(**changed).faults(record()).values()) == said


def test_a_failure_that_the_cut_itself_brings_is_no_fault_of_the_fix():
    assert record("crashed.").faults(record("crashed.")) == {}
