"""The edits that move statements: what they write, what that computes, and what they refuse."""

import ast
import subprocess
import sys
from pathlib import Path
from textwrap import dedent, indent

import pytest
import torch
from support import graphs

import nsysan.torch
from nsysan._analysis.fixes.fix import Unfit
from nsysan._capture.hook.facts import Facts, Line, ModelFacts, OptimizerFacts, Region, Upload
from nsysan._tune import helpers
from nsysan._tune.choice import Choice
from nsysan._tune.patch import Patch
from nsysan._tune.source import Sources


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "speedups", raising=False)


def patched(text, *fixes, **more):
    """A run is taken to have seen each line by what it holds."""
    (path := Path("train.py").resolve()).write_text(text := dedent(text))

    def lines(*words):
        rows = enumerate(text.splitlines(), 1)
        return [Line(str(path), n) for n, row in rows if any(word in row for word in words)]

    facts = Facts(
        regions=[Region(line, line.number, {"out": "tensor"}) for line in lines("model(")],
        updates=lines(".backward(", "optimizer.step("),
        uploads=[Upload(line, True, True, False) for line in lines(".to(")],
        reads=[
            (line, "sum()" not in text.splitlines()[line.number - 1]) for line in lines(".item(")
        ],
        forwards=lines("def forward"),
        files=[str(path)],
        models=[ModelFacts("model", None)],
        optimizers=[OptimizerFacts("Adam", True)] * ("optimizer.step(" in text),
        **{"cuda": True, "ampere": True, "has_losses": True} | more,
    )
    diff, _ = Patch(facts, Sources(), Choice().plus(dict.fromkeys(fixes, 1))).diff()
    subprocess.run(["git", "apply"], input=diff, check=True)
    return path.read_text()


def printed(text, capsys):
    torch.manual_seed(0)
    exec(compile(dedent(text), "train.py", "exec"), {})
    return capsys.readouterr().out


SET_UP = """\
import torch
model = torch.nn.Linear(4, 2)
optimizer = torch.optim.Adam(model.parameters(), 0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
data, device = [(torch.randn(n, 4), torch.randint(2, (n,))) for n in (8, 8, 8, 8, 8, 3)], "cpu"
"""
EPOCH = """

def train(epoch, clip):
    total, right = 0, 0
    for n, (x, y) in enumerate(data):
        optimizer.zero_grad()
        x = x.to(device)
        out = model(x)  # scores
        loss = torch.nn.functional.cross_entropy(out, y.to(device))
        loss.backward()
        total += loss.item() * len(x)
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        scheduler.step()
        right += (out.argmax(1) == y).sum().item()
        if n % 2:
            print(f"{epoch} {loss.item()} {total / (n + 1)} {scheduler.get_last_lr()}")
    return total, right


print(train(0, 1), train(1, 0.1))
"""
STEP = """

@GraphedStep
def train_step(x, y, clip):
    optimizer.zero_grad()
    out = model(x)  # scores
    loss = torch.nn.functional.cross_entropy(out, y.to(device))
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
    optimizer.step()
    return out, loss


def train(epoch, clip):
    total, right = 0, 0
    for n, (x, y) in enumerate(data):
        x = x.to(device)
        out, loss = train_step(x, y.to(device), clip)
        total += loss.detach().double() * len(x)
        scheduler.step()
        right += (out.argmax(1) == y).sum().detach().long()
"""


def test_a_step_becomes_a_function_and_the_program_prints_what_it_did(capsys):
    text = patched(SET_UP + EPOCH, "cuda_graph", "remove_sync")
    assert STEP in text and "return float(total), int(right)" in text
    assert printed(text, capsys) == printed(SET_UP + EPOCH, capsys)


def test_an_empty_line_that_moves_brings_no_blanks(monkeypatch):
    monkeypatch.setitem(globals(), "dedent", str)  # It would take them away.
    text = patched(SET_UP + EPOCH.replace("scores\n", "scores\n        \n"), "cuda_graph")
    assert "# scores\n\n    loss = " in text


def test_autocast_goes_into_the_step_with_its_casts():
    text = patched(SET_UP + EPOCH, "cuda_graph", "mixed_precision")
    inside = text[text.index("def train_step") : text.index("def train(")]
    assert "bfloat16):\n        out = model(x)  # scores\n    out = out.float()\n" in inside


METHOD = """
class Learner:
    def run(self, model):
        self.optimizer = optimizer
        for x, _ in data:
            self.loss = model(x).mean()
            model.zero_grad()
            self.loss.backward()
            out = self.loss * 2
            first = out.item()
            self.optimizer.step()
            out = model(x).square().mean()
            out.backward()
            self.optimizer.step()
            print(first, self.loss.item())
Learner().run(model)
"""


def test_attributes_are_passed_and_a_value_that_is_overwritten_is_read_later(capsys):
    text = patched(SET_UP + METHOD, "cuda_graph")
    assert "self.loss, first = train_step(model, x, self.optimizer)\n" in text
    assert printed(text, capsys) == printed(SET_UP + METHOD, capsys)


def loop(body):
    return SET_UP + "for n, (x, y) in enumerate(data):\n" + indent(body.replace("; ", "\n"), "    ")


PASSES = "loss = model(x).mean(); loss.backward(); "
UPDATE = "optimizer.step(); optimizer.zero_grad()\n"
EVERY_OTHER = "if n % 2:\n    optimizer.step()\n    optimizer.zero_grad()\n"


def test_passes_that_accumulate_are_replayed_and_train_the_same(capsys, monkeypatch):
    text = loop(PASSES + EVERY_OTHER).replace("(data)", "(data * 5)") + "print(model.bias.tolist())"
    plain = printed(text, capsys)
    graphs.emulate(monkeypatch)
    text = patched(text, "cuda_graph")
    assert printed(text, capsys) == plain
    assert "zero_grad(set_to_none=False)" in text and graphs.Graph.replays > 15


BY_HAND = """
def train(recurs):
    if recurs:
        state = torch.zeros(1)
    for x, _ in data[:5] * 6:
        model.zero_grad()
        noise = torch.tensor([random.gauss(0, 1)])
        if recurs:
            state = state.detach() + 1
            out = model(x + noise) * state
        else:
            out = model(x + noise)
        loss = out.square().mean()
        loss.backward()
        for weight in model.parameters():
            weight.data.add_(weight.grad, alpha=-1e-4)
        print(loss.item())
import random
random.seed(0)
train(True), train(False)
"""
WHOLE = """
x = data[0][0]
for n in range(30):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    print(round(loss.item(), 4))
"""


@pytest.mark.parametrize("text", [BY_HAND, WHOLE], ids=["by hand", "on all of the data"])
def test_steps_of_other_forms_are_replayed_and_train_the_same(text, capsys, monkeypatch):
    plain = printed(SET_UP + text, capsys)
    graphs.emulate(monkeypatch)
    assert printed(patched(SET_UP + text, "cuda_graph"), capsys) == plain
    assert graphs.Graph.replays > 20


def test_what_a_model_makes_from_an_upload_stays_behind_the_update():
    text = loop(PASSES + "optimizer.step(); z = other(y.to(device)); " + PASSES + UPDATE)
    assert "optimizer.step()\n    z = other(" in patched(text, "cuda_graph").partition("\nfor ")[0]


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (PASSES + "if clips: norm = clip(model); " + UPDATE + "shown = norm", "to the next"),
        (PASSES + "if n > 9: model.weight.data.mul_(2); " + UPDATE, "from one step to the next"),
        (PASSES + "other.step(); other.zero_grad(); " + EVERY_OTHER, "others in only some"),
        (PASSES + "if loss.isnan(): continue; " + UPDATE, "left early"),
        (PASSES + "print(model.weight.grad.norm()); " + UPDATE, "needs the host"),
        (PASSES + "scheduler.step(); " + UPDATE, "needs the host"),
        (PASSES + "optimizer.step()\n", "clears the gradients"),
    ],
)
def test_a_step_that_a_graph_would_change_is_refused(body, why):
    with pytest.raises(Unfit, match=why):
        patched(loop(body), "cuda_graph")


@pytest.mark.parametrize(
    "other", ["def show(): print(total)", "total = total / 2", "print(f'{total=}')", "total -= 1"]
)
def test_a_sum_that_other_code_handles_stays_on_the_host(other):
    with pytest.raises(Unfit, match="No line"):
        patched(loop(f"{PASSES}total += loss.item()\n") + other, "remove_sync")


LISTED = f"""
def train():
    losses = []
    for x, _ in data:
        {PASSES}losses.append(loss.item()); loss /= 2
        {UPDATE}
    print(sum(losses), losses)
train()
"""


def test_a_list_of_reads_is_read_after_its_loop(capsys):
    text = patched(SET_UP + LISTED, "remove_sync")
    assert "losses.append(loss.detach().clone())" in text
    assert printed(text, capsys) == printed(SET_UP + LISTED, capsys)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("loss /= 2", "print(losses[-1])"),
        ("losses = []", "losses = [1.0]"),
        ("losses = []", "losses = []; history.append(losses)"),
        ("losses = []", "global losses\n    losses = []"),
        ("    losses = []", "    def show(): print(losses)\n    losses = []"),
    ],
)
def test_a_list_that_other_code_may_see_stays_on_the_host(old, new):
    with pytest.raises(Unfit, match="No line"):
        patched(SET_UP + LISTED.replace(old, new), "remove_sync")


def test_a_step_whose_callee_uploads_is_put_on_the_gpu_unless_its_buffer_is_reused():
    text, inside = loop(PASSES + UPDATE), [Line(str(Path("train.py").resolve()), 7)]
    assert "@graphed_on_gpu\ndef train_step(x):" in patched(text, "cuda_graph", uploaders=inside)
    with pytest.raises(Unfit, match=":7 uploads in the middle"):
        patched(text, "cuda_graph", uploaders=inside, buffer_reused=True)


def test_only_micro_batches_without_an_update_leave_out_the_reduction():
    text = patched(loop(PASSES + EVERY_OTHER), "no_sync", ranks=2)
    assert (
        "    with contextlib.nullcontext() if n % 2 else model.no_sync():\n        loss =" in text
    )
    assert "        loss.backward()\n    if n % 2:\n" in text


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (loop(PASSES + UPDATE), "do not accumulate"),
        (loop(PASSES + "n += 1; " + EVERY_OTHER), "not known before"),
        (loop(PASSES + "clip_grad_norm_(weights, 1); " + EVERY_OTHER), "before they are reduced"),
        (
            loop(PASSES + EVERY_OTHER) + "def flush():\n  optimizer.step()",
            "before they are reduced",
        ),
    ],
)
def test_gradients_that_are_used_early_are_still_reduced(text, why):
    with pytest.raises(Unfit, match=why):
        patched(text, "no_sync", ranks=2)


def test_a_model_that_is_loaded_with_eager_attention_gets_the_fused_backend():
    text = 'net = Auto.from_pretrained("name", attn_implementation="eager")\n'
    assert '="sdpa")' in patched(text, "fused_attention", uses=["eager_attention"])


def test_a_static_cache_goes_only_to_the_calls_that_the_steps_made():
    seen = [Line(str(Path("train.py").resolve()), 1)]
    text = patched("job.net.generate(ids)\nother.generate(ids)\n", "static_cache", calls=seen)
    assert text.endswith("\nKeptCache(job.net).generate(ids)\nother.generate(ids)\n")


def test_a_call_that_has_its_static_cache_does_not_keep_another_from_one():
    seen = [Line(str(Path("train.py").resolve()), n) for n in (1, 2)]
    text = patched("KeptCache(a).generate(ids)\nb.generate(ids)\n", "static_cache", calls=seen)
    assert text.endswith("\nKeptCache(a).generate(ids)\nKeptCache(b).generate(ids)\n")


LAYER = """\
import math, torch
from torch import nn
from torch.nn import functional as F
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("bias", torch.tril(torch.ones(9, 9)).view(1, 1, 9, 9))
        self.drop = nn.Dropout(0.5)
        self.attend = nn.Softmax(dim = -1)
    def forward(self, q, k, v, mask):
        T = q.size(2)
"""
SCORES = "a = q @ k.transpose(-2, -1); "


def layer(body):
    return LAYER + indent(body.replace("; ", "\n"), " " * 8) + "\n"


@pytest.mark.parametrize(
    ("body", "given"),
    [
        (
            "a = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1))); "
            "a = a.masked_fill(self.bias[:,:,:T,:T] == 0, float('-inf')); "
            "a = F.softmax(a, dim=-1); a = self.drop(a); y = a @ v; return y",
            "is_causal=True",
        ),
        (
            "q = q * 0.3; s = torch.matmul(q, k.transpose(2, 3)); s /= 2; "
            "if mask is not None:;     s = s.masked_fill(mask == 0, -1e9); "
            "p = F.dropout(s.softmax(-1), 0.5, self.training); "
            "return torch.matmul(p, v).transpose(1, 2)",
            "if mask is not None else None",
        ),
        (
            "a = q @ k.mT; a.masked_fill_(mask == 0, -math.inf); a = self.attend(a) @ v; return a",
            "attn_mask=~(mask == 0)",
        ),
        ("return torch.softmax(q @ k.transpose(-1, -2) * 0.2, dim=-1) @ v", "scale=0.2"),
    ],
)
def test_fused_attention_has_the_same_outputs_and_gradients(body, given):
    def run(text, training=False):
        exec(text, names := {})
        torch.manual_seed(0)
        inputs = [torch.randn(2, 3, 5, 4, requires_grad=True) for _ in range(3)]
        mask = (torch.rand(2, 1, 5, 5) > 0.5) | torch.eye(5, dtype=torch.bool)
        out = names["Layer"]().train(training)(*inputs, mask)
        return out, *torch.autograd.grad(out.square().sum(), inputs)

    text = patched(layer(body), "fused_attention")
    assert given in text and "softmax(" not in text
    torch.testing.assert_close(run(text), run(layer(body)))
    assert torch.equal(run(text, training=True)[0], run(text)[0]) == ("drop" not in body)


@pytest.mark.parametrize(
    "body",
    [
        SCORES + "a = a.softmax(-1); return a @ v, a",
        SCORES + "a = a.softmax(-1); y = a @ v; return y, a",
        SCORES + "a = a.softmax(-1); self.last = a; return a @ v",
        SCORES + "a = a.softmax(-2); return a @ v",
        SCORES + "a = a.tanh(); a = a.softmax(-1); return a @ v",
        SCORES + "a += mask; a = a.softmax(-1); return a @ v",
        SCORES + "a = a.masked_fill(mask == 0, -100); a = a.softmax(-1); return a @ v",
        SCORES + "q = q * 2; a = a.softmax(-1); return a @ v",
        SCORES + "a = a.softmax(-1); a = a * 2; return a @ v",
        SCORES + "a = a.softmax(-1); a = a @ v + a.mean(); return a",
    ],
)
def test_attention_that_does_more_is_left_alone(body):
    with pytest.raises(Unfit, match="No line"):
        patched(layer(body), "fused_attention")


def test_no_two_helpers_define_one_name():
    tree = ast.parse(helpers.as_one_file(nsysan.torch.__all__))
    names = [each.name for each in tree.body if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    targets = (each.targets[0] for each in tree.body if isinstance(each, ast.Assign))
    names += [name.id for each in targets for name in ast.walk(each) if isinstance(name, ast.Name)]
    assert [name for name in names if names.count(name) > 1] == []


def test_the_helpers_come_as_one_file_that_an_old_python_reads():
    text = helpers.as_one_file(["graphed_on_gpu", "CudaPrefetcher", "on_device"]).decode()
    ast.parse(text, feature_version=(3, 9))
    exec(text, names := {})
    assert "import nsysan" not in text and "from nsysan" not in text
    assert names["GraphedStep"](lambda x: x + 1)(torch.ones(1)) == 2
    assert text.count("def map_tensors") == 1
    assert b"GraphedStep" not in helpers.as_one_file(["on_device"])


def test_the_helpers_take_no_name_of_the_users_and_join_a_package():
    Path("speedups.py").write_text("own")
    text = patched(SET_UP + EPOCH, "cuda_graph", packaged=[str(Path("train.py").resolve())])
    assert "from .speedups2 import GraphedStep" in text
    assert Path("speedups.py").read_text() == "own" and Path("speedups2.py").exists()
