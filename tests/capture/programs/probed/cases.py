"""Runs each case alone and under the probe, in forks that share the cost of importing torch."""

import copy
import json
import os
import pickle
import sys
import tempfile
import time
import warnings
from functools import partial
from types import SimpleNamespace

import models
import torch
import torch._dynamo
from allocator import Allocator
from models import make, train
from torch import nn
from torch.utils.data import DataLoader, default_collate

from nsysan._capture.hook import dynamo, loaders, marks, training
from nsysan._capture.hook.listeners import work
from nsysan._capture.hook.places import Places
from nsysan._capture.hook.runtime import Hook
from nsysan._capture.hook.steps import StepListener

WARMUP = 5


def plain(name, batch=4, compiled=None, half=False, **more):
    model, *given, flops = make(name, batch, **more)
    model = torch.compile(model, backend=compiled) if compiled else model
    return {"losses": train(model, *given, steps=7, half=half), "flops": flops}


def on_gpu(batch=16, total=10**8, leak=False, own_history=None, **more):
    allocator, kept = Allocator(total), []
    if own_history == "before":
        torch._C._cuda_record_memory_history("all")

    def each(n, loss):
        kept.extend([torch.ones(250)] * leak)
        if n == own_history:
            torch.cuda.memory._record_memory_history()

    half = more.pop("half", False)
    train(*make("gpt", batch, **more)[:3], steps=8, each=each, half=half)
    return {"peak": allocator.peak, "history": allocator.history}


def during(act):
    """`act` runs in the step of the census, and in the one whose layers are marked."""
    model, *given, _ = make("gpt", 2)
    seen = []
    losses = train(model, *given, 7, lambda n, _: n in (1, 2) and seen.append(act(model, given[0])))
    return {"losses": losses, "seen": seen}


def copies(model, ids):
    twin = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    return [sorted(vars(twin)), len(pickle.dumps(model)), twin(ids).sum().item()]


def profiles(model, ids):
    with torch.profiler.record_function("outer"), torch.profiler.profile() as profile:
        model(ids)
    return len(profile.events())


def profiles_inside(model, ids):
    """Its range begins under the probe, and ends under its own profiler."""
    with torch.profiler.record_function("outer"):
        (profile := torch.profiler.profile()).start()
    model(ids)
    profile.stop()
    return len(profile.events())


def compiles(model, ids):
    return torch.compile(model, backend="eager", fullgraph=True)(ids).sum().item()


def compiles_call(model, ids):
    """As transformers does for a static cache. What it keeps was taken under the probe."""
    if not hasattr(model, "kept"):
        model.kept = torch.compile(model.__call__, backend="eager", fullgraph=True)
    return model.kept(ids).sum().item()


def lingers(model, ids):
    """A step that does not end."""
    deadline = time.monotonic() + 20
    while torch.autograd._profiler_enabled() and time.monotonic() < deadline:
        ids.sum()
        time.sleep(0.01)
    return torch.autograd._profiler_enabled()


def compiles_slowly(model, ids):
    """As on a busy host, where the compiler's start outlasts the probe."""
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    lingers(model, ids)
    return compiled(ids).sum().item()


def nests(model, ids):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, batch_first=True), 1).eval()
    with torch.no_grad():
        mask = torch.tensor([[False, True], [False, False]])
        return encoder(torch.ones(2, 2, 8), src_key_padding_mask=mask).sum().item()


def forks(model, ids):
    loader = DataLoader([0], num_workers=1, collate_fn=lambda _: torch.autograd._profiler_enabled())
    return next(iter(loader))


def warns(model, ids):
    class Loud(nn.Module):
        def forward(self):
            warnings.warn("loud", stacklevel=4)

    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        Loud()()
    return heard[0].filename, heard[0].lineno


def breaks(model, ids):
    class Unusual(nn.Module):
        def __getattribute__(self, name):
            return 1 / 0 if name == "_modules" and armed else super().__getattribute__(name)

        def forward(self):
            return 7

    armed = False
    module = Unusual()
    armed = True
    return module()


def rounds(model, ids):
    """Under a dispatch mode, `prod` has another backward formula."""
    x = (torch.rand(64) + 0.5).requires_grad_()
    return torch.autograd.grad(x.prod(), x)[0].tolist()


def penalty(model, ids):
    x = torch.ones(2, models.WIDTH, requires_grad=True)
    return torch.autograd.grad(model.head(x).sum(), x, create_graph=True)[0].sum().item()


def recurs(model, ids):
    return nn.LSTM(4, 4)(torch.ones(3, 2, 4))[0].sum().item()


def sparse(model, ids):
    return torch.mm(torch.eye(9).to_sparse(), torch.ones(9, 2)).sum().item()


def padded():
    """Two batches a step, with a validation after the third step."""

    class Masked(models.GPT):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids)

    masks = [torch.arange(models.LENGTH) < length for length in (3, 9)]
    rows = [{"input_ids": mask.long(), "attention_mask": mask.long()} for mask in masks]
    model = Masked()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for n, batch in enumerate(DataLoader(rows * 14, 2), 1):
        model(**batch).mean().backward()
        if n % 2 == 0:
            optimizer.step()
        with torch.no_grad():
            for other in DataLoader(rows[:1] * 5 * (n == 6)) if n == 6 else ():
                model(**other)
    return {"flops": make("gpt", 4)[3]}


def tables():
    model = nn.Sequential(nn.Embedding(1000, 8), nn.Flatten(), nn.Linear(24, 2))
    return {"losses": train(model, torch.randint(1000, (5, 3)), torch.ones(5).long(), 7)}


def convolves():
    """Strided, transposed and grouped. The first needs no gradient for its input."""
    layers = nn.Conv2d(3, 8, 3, 2), nn.ConvTranspose2d(8, 8, 2, 2), nn.Conv2d(8, 8, 3, groups=8)
    model = nn.Sequential(*layers, nn.Flatten())
    losses = train(model, torch.randn(2, 3, 15, 15), torch.ones(2).long(), 7)
    return {"losses": losses, "flops": 4 * (2 * 7**2 * 216 + 3 * 7**2 * 256 + 3 * 12**2 * 72)}


def generates(loader=DataLoader):
    from transformers import LlamaConfig, LlamaForCausalLM

    for listener in Listener.all:
        listener.work.generator_loaded(sys.modules["transformers.generation.utils"])
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)).eval()
    prompts = [{"input_ids": torch.arange(3, 9), "attention_mask": torch.ones(6).long()}] * 14
    options = {"min_new_tokens": 4, "max_new_tokens": 4, "do_sample": True, "pad_token_id": 0}
    return {"made": [model.generate(**each, **options).tolist() for each in loader(prompts, 2)]}


def whole_step():
    """Step boundaries, a compiled model, a checkpoint and the update, all inside torch.compile."""
    model, ids, labels, _ = make("gpt", 2, reentrant=False)
    del model.blocks[1:]
    optimizer, inner = (
        torch.optim.SGD(model.parameters(), 0.1),
        torch.compile(model, backend="eager"),
    )

    @torch.compile(backend="eager")
    def step():
        with torch.profiler.record_function("forward"):
            loss = nn.functional.cross_entropy(inner(ids), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return {"losses": [step().item() for _ in range(8)]}


def ranks():
    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
        model, *given, _ = make("gpt", 2)
        losses = train(nn.parallel.DistributedDataParallel(model), *given, 7)
    return {"losses": losses, "elements": sum(each.numel() for each in model.parameters())}


ACTS = (copies, profiles, profiles_inside, compiles, nests, forks, warns, breaks, rounds, penalty)
CASES = {
    "gpt": partial(plain, "gpt"),
    "gpt autocast": partial(plain, "gpt", half=True),
    "gpt compiled": partial(plain, "gpt", compiled=os.environ.get("BACKEND", "aot_eager")),
    "resnet": partial(plain, "resnet", 2),
    "resnet compiled": partial(plain, "resnet", 2, os.environ.get("BACKEND", "aot_eager")),
    "checkpoint": partial(plain, "gpt", reentrant=False),
    "reentrant": partial(plain, "gpt", reentrant=True),
    "no steps": partial(generates, lambda rows, size: [default_collate(rows[:size])] * 7),
    "memory": on_gpu,
    "memory autocast": partial(on_gpu, 2, half=True),
    "memory checkpoint": partial(on_gpu, reentrant=False),
    "leak": partial(on_gpu, 1, leak=True),
    "history before": partial(on_gpu, 1, own_history="before"),
    "history during": partial(on_gpu, 1, own_history=1),
    **{each.__name__: each for each in (padded, tables, convolves, generates, whole_step, ranks)},
    **{act.__name__: partial(during, act) for act in (*ACTS, recurs, sparse, compiles_call)},
    "lingers": lambda: setattr(work, "_PATIENCE_S", 0.5) or during(lingers),
    "compiles_slowly": lambda: setattr(work, "_PATIENCE_S", 2) or during(compiles_slowly),
}


class Listener(StepListener):
    """What `CaptureControl` does for the probe, with a list in place of a profiler."""

    all = ()

    def __init__(self):
        Listener.all = (self,)
        self.hook = hook = Hook(torch, Places(os.path.dirname(__file__)))
        self.texts, self.n = [], 0
        hook.marks = SimpleNamespace(mark=self.mark, start=self.mark, end=id)
        self.work = work.WorkFinder(hook, WARMUP)
        self.restart = self.work.restart
        hook.count_steps(self, lambda error, where: print(repr(error), where, file=sys.stderr))
        loaders.patch(hook)
        training.patch(hook)
        dynamo.hide_hook(torch._dynamo)
        for code in dynamo._codes(globals(), __name__):  # This class stands for a part of the hook.
            if code.co_name in ("begin", "end", "mark", "patched", "<listcomp>"):
                dynamo.hide(code)

    def begin(self, n, source):
        self.n = n
        if n <= WARMUP:
            self.work.begin(n, recorded=True)
        if n == WARMUP:
            self.patched = patched()
        if n == WARMUP + 1:
            self.work.sum_up(n)

    def end(self, n):
        if n < WARMUP:
            self.work.end()

    def mark(self, event):
        self.texts.append((self.n, marks.text_of(event).decode()))
        return 1


def patched():
    owners = nn.Module, torch._dynamo.eval_frame.OptimizedModule, torch._dynamo.convert_frame
    owners += (SimpleNamespace(compile=torch.compile),)
    owners += torch.utils.checkpoint, torch.autograd.profiler, torch.profiler.record_function
    found = [
        name
        for owner in owners
        for name, value in vars(owner).items()
        if "bootstrap_like" in getattr(getattr(value, "__code__", None), "co_filename", "")
    ]
    return found + ["profiler"] * torch.autograd._profiler_enabled()


def run(case, probed):
    torch.manual_seed(0)
    listener = Listener() if probed else None
    result = case()
    counters = torch._dynamo.utils.counters
    result["compiled"] = [
        counters["stats"]["unique_graphs"],
        sum(counters["graph_break"].values()),
        torch._dynamo.convert_frame.FRAME_COUNTER,
    ]
    result["random"] = torch.rand(1).item()
    if not listener:
        return {"result": result}
    if listener.n == 0:
        listener.patched = patched()
        listener.work.sum_up(None)
    probe = json.loads(listener.texts.pop()[1].partition(" ")[2])
    return {"result": result, "probe": probe, "marks": listener.texts, "left": listener.patched}


def forked(function, *args):
    """With what it wrote to stderr, by which C++ complains."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        if (pid := os.fork()) == 0:
            os.dup2(err.fileno(), 2)
            try:
                json.dump(function(*args), out)
                out.flush()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            os._exit(0)
        os.waitpid(pid, 0)
        out.seek(0), err.seek(0)
        return {**json.loads(out.read() or "{}"), "err": err.read()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for line in sys.stdin:  # a name, and arguments for the case
        name, probed, arguments = json.loads(line)
        print(json.dumps(forked(run, partial(CASES[name], **arguments), probed)), flush=True)
