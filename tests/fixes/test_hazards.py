"""Where a fix is unsafe: the real library shows the harm, and advice and tune heed it."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from nsysan._analysis.fixes.fix import Unfit
from nsysan._analysis.fixes.registry import FIXES
from nsysan._analysis.frameworks.registry import find_trainer
from nsysan._analysis.ledger.program import ProgramKind
from nsysan._capture.hook.messages import Order
from nsysan._model.events import Device
from nsysan._model.gpus import find_tensor_cores
from nsysan._tune.choice import Choice
from nsysan._tune.patch import Patch
from nsysan._tune.source import Sources

PYTORCH = ProgramKind("pytorch", None, True)
HEAD = """\
import sys, torch
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(16, 1))
x, fixed = torch.randn(2, 3, 4, 4), "fixed" in sys.argv
"""
LOOP = """
for _ in range(0 if fixed else 99):
    loss = model(x).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
"""
SCALED = "scaler = torch.amp.GradScaler('cpu', enabled=%s)\n"
ADAM = "optimizer = torch.optim.Adam(model.parameters(), fused=fixed or None)\n"
# The fix, a word of its hazard, and a program that fails or asserts if it is run as "fixed".
CASES = {
    "SGD under a scaler": (
        "fused_optimizer",
        "NaN",
        SCALED % True
        + """\
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=fixed or None)
if fixed:
    torch.use_deterministic_algorithms(True)  # Memory that was never filled then reads as NaN.
    for overflow in (float("inf"), 1):
        optimizer.zero_grad()
        scaler.scale(model(x).sum() * overflow).backward()
        scaler.step(optimizer)
        scaler.update()
    assert model(x).isfinite().all()
""",
    ),
    "a resume under a scaler": (
        "fused_optimizer",
        "older checkpoint",
        SCALED % True
        + ADAM
        + """\
optimizer.load_state_dict(torch.optim.Adam(model.parameters()).state_dict())
scaler.scale(model(x).sum()).backward()
scaler.step(optimizer)
scaler.update()
""",
    ),
    "Lightning's clipping": (
        "fused_optimizer",
        "Lightning",
        SCALED % False
        + ADAM
        + """\
if fixed:
    from lightning.pytorch.plugins import MixedPrecision
    gradient_clip_val = 1.0
    MixedPrecision("bf16-mixed", "cpu").clip_gradients(optimizer, gradient_clip_val)
""",
    ),
    "a later save_file": (
        "channels_last",
        "contiguous",
        SCALED % False
        + ADAM
        + """\
if fixed:
    import safetensors.torch
    model.to(memory_format=torch.channels_last)
    safetensors.torch.save_file(model.state_dict(), "weights")
""",
    ),
    "a fused optimizer's state from before": (
        "channels_last",
        "saved with channels first",
        SCALED % False
        + """\
def resumed(layout):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(3, 4, 3)
    state = None
    for turn in (torch.contiguous_format, layout):
        layer.to(memory_format=turn).zero_grad()
        optimizer = torch.optim.Adam(layer.parameters(), 0.1, fused=True)
        state and optimizer.load_state_dict(state)
        layer(x).square().sum().backward()
        optimizer.step()
        state = optimizer.state_dict()
    return layer.weight
if fixed:
    first, last = map(resumed, (torch.contiguous_format, torch.channels_last))
    assert torch.allclose(first, last, atol=1e-3)
optimizer = torch.optim.Adam(model.parameters(), fused=True)
""",
    ),
    "DataParallel": (
        "compile",
        "replicas",
        SCALED % False
        + ADAM
        + """\
if fixed:
    model.compile(backend="eager")
    replica = torch.nn.DataParallel(model).module._replicate_for_data_parallel()
    assert replica._compiled_call_impl is not model._compiled_call_impl
""",
    ),
    "accelerate": (
        "copy_stream",
        "a batch early",
        SCALED % False
        + ADAM
        + """\
if fixed:
    from accelerate import Accelerator
    from nsysan.torch._lookahead import one_ahead
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(torch.utils.data.DataLoader(torch.arange(10), 4))
    assert [loader.end_of_dataloader for _ in one_ahead(iter(loader))] == [False, False, True]
""",
    ),
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_hazard_is_real_and_is_heeded(case, runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fix, word, text = CASES[case]
    Path("job.py").write_text(HEAD + text + LOOP)
    command = [sys.executable, "job.py"]
    harmed = subprocess.run([*command, "fixed"], capture_output=True, text=True)
    assert harmed.stderr.strip().splitlines()[-1].startswith(("Assertion", "Runtime", "Value"))
    facts = runner.time(Order(finds_lines=True, command=command), 120).facts
    facts.one_gpu = False
    remedy = FIXES[fix].advise(replace(PYTORCH, facts=facts))
    assert (word in remedy.detail, remedy.code) == (True, None)
    with pytest.raises(Unfit, match=word):
        Patch(replace(facts, cuda=True, not_uploaded=0), Sources(), Choice().plus({fix: 1}))


@pytest.mark.slow
def test_a_model_with_a_3d_convolution_keeps_its_layout(runner, tmp_path, monkeypatch, torch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RuntimeError, match="rank 4"):
        torch.nn.Conv3d(3, 4, 3).to(memory_format=torch.channels_last)
    text = "model[2].unused = torch.nn.Conv3d(3, 4, 3)\n" + SCALED % False + ADAM
    Path("job.py").write_text(HEAD + text + LOOP)
    facts = runner.time(Order(finds_lines=True, command=[sys.executable, "job.py"]), 120).facts
    with pytest.raises(Unfit, match="3-D"):
        Patch(facts, Sources(), Choice().plus({"channels_last": 1}))
    assert "2-D convolutions alone" in FIXES["channels_last"].advise(PYTORCH).detail


@pytest.mark.slow
def test_the_line_that_is_advised_for_a_bare_container_gets_it_compiled(torch):
    def graphs():
        torch.compiler.reset()
        model, seen = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU()), []
        model.compile(backend=lambda graph, _: seen.append(graph) or graph)
        model(torch.ones(2))
        return len(seen)

    torch.compiler.reset()
    with torch._dynamo.config.patch(wrap_top_frame=False):  # monkeypatch would delete it
        before = graphs()
        exec(FIXES["compile"].advise(PYTORCH).detail.split("`")[1])
        assert torch._dynamo.config.wrap_top_frame and graphs() == 1
    assert before == 0 or torch.__version__ >= "2.12"  # 2.14 has no need of the line


@pytest.mark.slow
def test_lightning_is_told_to_save_less_often_with_an_option_that_it_has(tmp_path):
    from lightning.pytorch.callbacks import ModelCheckpoint

    remedy = FIXES["remove_blocking_io"].advise(replace(PYTORCH, trainer="lightning"))
    assert remedy.code is None and "Async" not in remedy.detail
    assert ModelCheckpoint(tmp_path, **{remedy.detail.split("`")[1]: 7})._every_n_train_steps == 7


WORKERS = """\
import multiprocessing, sys, numpy, torch
class Data(torch.utils.data.Dataset):
    draws = numpy.random.default_rng(0)
    def __len__(self): return 400
    def __getitem__(self, _): return self.draws.random()
multiprocessing.set_start_method(sys.argv[1], force=True)
first, second, *_ = torch.utils.data.DataLoader(Data(), num_workers=int(sys.argv[2]))
assert first != second
"""


@pytest.mark.slow
def test_workers_repeat_a_generator_and_need_a_guard_under_forkserver(runner, tmp_path):
    (job := tmp_path / "job.py").write_text(WORKERS)
    for method, said in (("fork", "AssertionError"), ("forkserver", "__main__")):
        done = subprocess.run([sys.executable, job, method, "2"], capture_output=True, text=True)
        assert done.returncode and said in done.stderr
    facts = runner.time(Order(command=[sys.executable, str(job), "forkserver", "0"]), 120).facts
    assert "spawns" in facts.settings
    with pytest.raises(Unfit, match="a random generator"):
        Patch(facts, Sources(), Choice().plus({"loader_workers": 2}))


@pytest.mark.slow
def test_the_float16_code_leaves_gradients_fit_to_clip(torch):
    code = FIXES["mixed_precision"].advise(replace(PYTORCH, has_bfloat16=False)).code
    model = torch.nn.Linear(4, 1)
    names = {"torch": torch, "model": model, "inputs": torch.ones(4), "targets": None}
    names |= {"loss_fn": lambda out, _: out.float().sum() / 1000, "seen": []}
    names["optimizer"] = torch.optim.SGD(model.parameters(), 0.1)
    clip = "seen.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1))\nscaler.step"
    exec(code.replace('"cuda"', '"cpu"').replace("scaler.step", clip), names)
    assert names["seen"][0] == pytest.approx(5**0.5 / 1000, rel=0.01)


@pytest.mark.slow
def test_the_attention_code_keeps_mask_scale_and_evaluation(torch):
    q, k, v = torch.randn(3, 2, 2, 5, 8)
    mask = torch.ones(5, 5).tril()
    names = {"torch": torch, "q": q, "k": k, "v": v, "mask": mask, "scale": 1.0, "dropout": 0.5}
    exec(
        FIXES["fused_attention"].advise(PYTORCH).code,
        names := names | {"model": torch.nn.ReLU().eval()},
    )
    scores = (q @ k.mT).masked_fill(mask == 0, -torch.inf)
    torch.testing.assert_close(names["out"], scores.softmax(-1) @ v)


def test_only_lightnings_own_loop_is_a_trainer():
    assert find_trainer(["lightning/fabric/wrappers.py", "my_lightning/train.py"]) is None
    assert find_trainer(["lightning/pytorch/loops/fit_loop.py"]) == "lightning"


def test_an_instinct_has_matrix_cores_and_a_radeon_is_not_known_to():
    def cores(name):
        return find_tensor_cores(Device(0, name), [])

    assert cores("AMD Instinct MI300X").ampere and not cores("AMD Instinct MI250X").ampere
    assert cores("AMD Radeon VII") is None
