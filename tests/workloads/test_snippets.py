"""All code that a finding shows is run, and the helpers keep results as they were."""

import contextlib
import copy
import gc
from functools import partial

import pytest
from analysis import jobs
from analysis.loop import Loop
from support.builder import TraceBuilder
from support.timelines import HOOK

torch = pytest.importorskip("torch")

from nsysan.torch import BackgroundSaver, GraphedStep, LateDownload  # noqa: E402

DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def collects(loop, n):
    loop.compute(20)
    with loop.range("gc", domain=HOOK):
        loop.work(50)


def unpinned(loop, n, **settings):
    with jobs.fetch(loop, n, **settings):
        loop.work(0.01)
    loop.upload(100)
    loop.compute(20)


def restarts(loop, n):
    with jobs.fetch(loop, n):
        loop.os("fork", 200) if n % 5 == 0 else loop.work(0.01)
    loop.compute(20)


# Each with a word of the code that it must bring.
JOBS = {
    "num_workers": jobs.starved,
    "=2, persistent_workers": restarts,
    "pin_memory=True": unpinned,
    "pin_memory()": partial(unpinned, pin_memory=True),
    "CudaPrefetcher": jobs.copies_pinned,
    "torch.full": jobs.uploads_values,
    "LateDownload": jobs.downloads,
    "BackgroundSaver": jobs.checkpoints,
    "detach().float()": jobs.trains(jobs.logs),
    "fused=True": jobs.trains(jobs.syncs_inside),
    "train_step": jobs.trains(jobs.tiny),
    "no_grad": jobs.tiny,
    "gc.freeze": collects,
}


def network(device):
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 1)
    return torch.nn.Sequential(*layers).to(device)


@DEVICES
@pytest.mark.parametrize("word", JOBS)
@pytest.mark.slow
def test_the_code_of_each_finding_runs(word, device, tmp_path):
    result = Loop(TraceBuilder(tmp_path)).run(JOBS[word]).open().diagnose()
    given = [a for f in result.findings for a in f.advice] + [row.advice for row in result.plan]
    codes = {each.code for each in given if each.code}
    assert any(word in code for code in codes)
    for code in codes:
        if "pin_memory()" in code and device == "cpu":
            continue
        model, inputs = network(device), torch.randn(4, 8, device=device)
        names = {
            "torch": torch,
            "gc": gc,
            "DataLoader": torch.utils.data.DataLoader,
            "device": device,
            "dataset": torch.randn(8, 8),
            "other_options": {},
            "tensor": torch.randn(4, 8),
            "loader": [inputs] * 3,
            "model": model,
            "optimizer": torch.optim.SGD(model.parameters(), 0.1),
            "criterion": torch.nn.MSELoss(),
            "inputs": inputs,
            "targets": inputs[:, :1],
            "loss": model(inputs).sum(),
            "total": 0,
            "step": 0,
            "values": [[1.0, 2.0]] * 5,
            "number": 3,
            "use": id,
            "state": model.state_dict(),
            "path": tmp_path / "saved.pt",
        }
        try:
            exec(code, names)
        finally:
            gc.enable()
            gc.unfreeze()


@DEVICES
def test_a_graphed_step_trains_as_the_plain_one_also_on_a_short_batch(device):
    def losses(wrap):
        model = network(device)
        optimizer = torch.optim.Adam(model.parameters(), 0.01, capturable=device == "cuda")

        def step(inputs):
            optimizer.zero_grad()
            loss = model(inputs).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        step, sizes = wrap(step), [8] * 6 + [5] + [8] * 4
        return torch.stack([step(torch.randn(size, 8).to(device)) for size in sizes]), step

    (plain, _), (graphed, wrapped) = losses(lambda step: step), losses(GraphedStep)
    torch.testing.assert_close(graphed, plain)
    assert (wrapped._graph is not None) == (device == "cuda")


@DEVICES
def test_a_background_save_holds_the_state_of_its_moment(device, tmp_path):
    model, saver = network(device), BackgroundSaver()
    loss = model(torch.randn(4, 8, device=device)).sum()
    wanted = copy.deepcopy(model.state_dict())
    saver.save({"model": model.state_dict(), "loss": loss, "epoch": 3}, tmp_path / "a.pt")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
    saver.wait()
    saved = torch.load(tmp_path / "a.pt")
    torch.testing.assert_close(saved["model"], wanted, rtol=0, atol=0)
    assert (saved["epoch"], saved["model"]._metadata) == (3, wanted._metadata)


def test_a_failed_save_is_raised_and_keeps_the_earlier_file(tmp_path):
    (path := tmp_path / "a.pt").write_text("earlier")
    saver = BackgroundSaver()
    saver.save({"cannot be pickled": lambda: 0}, path)
    with pytest.raises(Exception, match="pickle"):
        saver.wait()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@DEVICES
def test_late_results_are_whole_and_in_order_though_their_source_is_reused(device):
    download, source = LateDownload(), torch.zeros(2**20, device=device, requires_grad=True)
    arrived = []
    for _ in range(6):
        with torch.no_grad():
            source += 1
        arrived += download({"out": source})
    arrived += download.flush()
    assert [each["out"].unique().tolist() for each in arrived] == [[n] for n in range(1, 7)]
    assert not any(each["out"].is_cuda or each["out"].requires_grad for each in arrived)


def trained(device, wrap, change, lr=0.05, around=contextlib.nullcontext):
    """The weights after 24 steps, before each of which `change` has had the optimizer."""
    model = network(device)
    optimizer = torch.optim.Adam(model.parameters(), lr, capturable=device == "cuda")

    def step(*, inputs):
        optimizer.zero_grad()
        model(inputs).float().square().mean().backward()
        optimizer.step()

    step = wrap(step)
    for n in range(24):
        change(optimizer, n)
        with around():
            step(inputs=torch.randn(8, 8).to(device))
    return model[-1].weight, step


CHANGES = {
    "rate": lambda optimizer, n: optimizer.param_groups[0].update(lr=0.05 if n < 12 else 0.001),
    "betas": lambda optimizer, n: optimizer.param_groups[0].update(betas=(0.9 - n // 12 / 2, 0.99)),
    "resume": lambda optimizer, n: (
        n == 12 and optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    ),
}


@DEVICES
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("as_tensor", [False, True])
def test_a_graphed_step_follows_the_optimizers_settings(device, change, as_tensor):
    def run(wrap):
        lr = torch.tensor(0.05, device=device) if as_tensor else 0.05
        return trained(device, wrap, CHANGES[change], lr)

    (plain, _), (graphed, step) = run(lambda step: step), run(GraphedStep)
    torch.testing.assert_close(graphed, plain, rtol=1e-3, atol=1e-3)
    assert (step._graph is not None) == (device == "cuda")


@DEVICES
def test_a_graphed_step_under_one_autocast_uses_the_present_weights(device):
    autocast = partial(torch.autocast, device, torch.bfloat16)
    plain, _ = trained(device, lambda step: step, lambda *_: None, around=autocast)
    with autocast():
        graphed, _ = trained(device, GraphedStep, lambda *_: None)
    torch.testing.assert_close(graphed, plain, rtol=1e-3, atol=1e-3)


def test_a_graphed_method_refuses_a_scheduler_inside_it():
    class Learner:
        optimizer = torch.optim.SGD(network("cpu").parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1000)

        @GraphedStep
        def step(self, inputs, schedule):
            self.optimizer.step()
            return self.scheduler.step() if schedule else inputs + 1

    assert Learner().step(torch.ones(1), schedule=False) == 2
    with pytest.raises(RuntimeError, match="outside the function"):
        Learner().step(torch.ones(1), schedule=True)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@DEVICES
def test_a_background_save_takes_a_whole_model_and_writes_through_a_link(device, tmp_path):
    model = torch.nn.utils.weight_norm(torch.nn.Linear(2, 2).to(device))
    (link := tmp_path / "last.pt").symlink_to("real.pt")
    (saver := BackgroundSaver()).save(model, link)
    saver.wait()
    assert link.is_symlink()
    torch.testing.assert_close(
        torch.load(tmp_path / "real.pt", weights_only=False).weight, model.weight
    )
