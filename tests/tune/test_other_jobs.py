"""Jobs that do not train, and jobs of several ranks."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from nsysan._analysis.fixes.fix import Unfit
from nsysan._capture.hook.messages import Order
from nsysan._tune.choice import Choice
from nsysan._tune.judge import WorkCheck
from nsysan._tune.patch import Patch
from nsysan._tune.runs import RunFailed
from nsysan._tune.source import Sources
from nsysan._tune.trials import Trials

pytestmark = pytest.mark.slow
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]


@pytest.fixture(autouse=True)
def _beside_the_programs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("programs"), tmp_path / "job"))


def tune(*command):
    own = [sys.executable, "-m", "nsysan", "tune", "--json", "--"]
    return subprocess.run([*own, *command], capture_output=True, text=True)


def tuned(*command):
    done = tune(*command)
    assert done.returncode == 0, done.stderr
    assert "Best so far" in done.stderr and not list(Path().glob("*so-far*"))
    result = json.loads(done.stdout)
    assert "ran to its end" in result["check"], (done.stderr, result["rungs"], result["warnings"])
    return result, {fix for rung in result["rungs"] if rung["kept"] for fix in rung["fixes"]}


def test_two_ranks_reduce_once_a_step():
    result, fixes = tuned(*TORCHRUN, "ranks.py")
    assert "no_sync" in fixes and "if n % 4 == 3 else model.no_sync():" in result["diff"]
    assert "first 24 losses" in result["check"]  # twelve of each rank


def test_spawned_ranks_run_the_edit(runner):
    trials = Trials(runner, [sys.executable, "ranks.py", "spawn"], 900, None, print)
    before = trials.begin()
    assert trials.facts.ranks == 2 and before.rate < 1 / 0.12
    assert trials.time(Choice().plus({"no_sync": 1})).rate > before.rate


def test_a_rank_that_crashes_ends_the_run_with_its_own_error(runner):
    with pytest.raises(RunFailed, match=r"crashed: \[rank1\]: AssertionError: a bad sample"):
        runner.time(Order(command=[*TORCHRUN, "ranks.py", "crash"]), 300)


def test_several_hosts_are_refused():
    done = tune("torchrun", "--nnodes", "2", "ranks.py")
    assert done.returncode and "several hosts" in done.stderr


def test_inference_gets_workers_and_its_speed_in_samples():
    result, fixes = tuned(sys.executable, "predict.py")
    assert "loader_workers" in fixes and "samples/s" in result["summary"]
    assert "first 5 outputs" in result["check"] and not Path("scores.txt").exists()


def test_half_precision_passes_the_check_of_outputs_and_other_weights_do_not(runner):
    trials = Trials(runner, [sys.executable, "predict.py"], 900, None, print)
    trials.begin()
    order = trials.patch(choice := Choice().plus({"mixed_precision": 1})).order(trials._base)
    ((path, text),) = order.sources.items()
    assert "scores = scores.float()" in text and trials.time(choice).outputs
    other = replace(order, sources={path: text.replace(".eval()", "; model.weight.data *= 1.2")})
    assert "Its outputs are" in trials.check.fault(runner.time(other, 300), numerics=True)


BOTH = """\
import sys, torch
model = torch.nn.DataParallel(torch.nn.Linear(8, 3))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def evaluate(model):
    for x in torch.randn(99, 4, 8):
        with torch.no_grad():
            scores = model(x)
if "evaluate" in sys.argv:
    evaluate(model)
"""


def test_an_evaluation_is_edited_only_where_its_script_does_not_train(runner):
    Path("job.py").write_text(BOTH)
    order = Order(trains=False, finds_lines=True, command=[sys.executable, "job.py", "evaluate"])
    facts = runner.time(order, 300).facts
    diff, _ = Patch(facts, Sources(), Choice().plus({"compile": 1})).diff()
    assert b"in sys.argv:\n+    if torch.cuda.device_count() < 2:" in diff
    assert b"\n+        model.compile()\n" in diff
    with pytest.raises(Unfit, match="No line"):
        Patch(facts, Sources(), Choice().plus({"fused_optimizer": 1}))


GENERATE = """\
import sys, torch
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=2)).eval()
for _ in range(999):
    model.generate(torch.randint(50, (2, 4)), max_new_tokens=5, do_sample="sample" in sys.argv)
"""


def test_a_step_is_a_call_of_generate_and_other_tokens_fail_the_check(runner):
    Path("job.py").write_text(GENERATE)
    greedy, sampled = (
        runner.time(Order(trains=False, command=[sys.executable, "job.py", how]), 300)
        for how in ("greedy", "sample")
    )
    assert greedy.facts.yields == (10, "new tokens") and len(greedy.outputs) == 15
    assert greedy.facts.generates_by_transformers
    assert "other tokens" in WorkCheck([greedy]).fault(sampled, numerics=True)


LOSS_FIRST = """\
import sys, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).square().mean()
model = Net(2, 2)
if "compile" in sys.argv:
    model.compile(backend="aot_eager")
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in torch.utils.data.DataLoader(torch.randn(999, 2)):
    model(x).backward()
    optimizer.step()
"""


def test_the_backward_pass_that_a_compiler_traces_is_not_the_jobs(runner):
    Path("job.py").write_text(LOSS_FIRST)
    eager, compiled = (
        runner.time(Order(command=[sys.executable, "job.py", how]), 300)
        for how in ("eager", "compile")
    )
    assert compiled.losses == pytest.approx(eager.losses) and len(eager.losses) == 5
