"""GraphedStep under all that a program may change after the capture; and on_device."""

import copy
import random
import time
from types import SimpleNamespace

import numpy
import pytest
import torch
from support import graphs
from torch.utils.data import DataLoader, TensorDataset

from nsysan.torch import GraphedStep, graphed_on_gpu, on_device

DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
SMOOTHING = 0.0


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LeakyReLU(0.1))
        self.gain, self.steps = 1.0, 0

    def forward(self, x):
        return self.layers(x) * self.gain


def loss_of(out):
    return (out - SMOOTHING).square().mean()


def trained(device, wrap, change, inside=lambda job: 1):
    global SMOOTHING
    SMOOTHING = 0.0
    torch.manual_seed(0)
    random.seed(0)
    model = Net().to(device)
    job = SimpleNamespace(model=model, rows=8, weights=[1.0], scale=1, calls=0)
    job.optimizer = optimizer = torch.optim.Adam(model.parameters(), 0.05)

    @wrap
    def step(x, scale):
        optimizer.zero_grad()
        (loss := loss_of(model(x) + job.weights[0] * scale * inside(job))).backward()
        optimizer.step()
        return loss

    seen = []
    for n in range(40):
        change(job, n)
        loss = step(torch.randn(job.rows, 4).to(device), job.scale)
        seen += [loss.detach(), model.layers[0].bias.grad.clone()]
    return seen, optimizer.state_dict()["param_groups"], step


def at_ten(change):
    return lambda job, n: n == 10 and change(job)


CHANGES = {
    "the rate, in each step": lambda job, n: job.optimizer.param_groups[0].update(lr=0.05 * 0.9**n),
    "a counter that it does not read": lambda job, n: setattr(job.model, "steps", n),
    "a short batch": lambda job, n: setattr(job, "rows", 3 if n == 10 else 8),
    "an argument": at_ten(lambda job: setattr(job, "scale", 3)),
    "a global": at_ten(lambda job: globals().update(SMOOTHING=2.0)),
    "an attribute": at_ten(lambda job: setattr(job.model, "gain", 3.0)),
    "a layer's setting": at_ten(lambda job: setattr(job.model.layers[1], "negative_slope", 2.0)),
    "a layer": at_ten(lambda job: job.model.layers.append(torch.nn.Tanh())),
    "an item of a list": at_ten(lambda job: job.weights.__setitem__(0, -2.0)),
    "a frozen weight": at_ten(lambda job: job.model.layers[0].weight.requires_grad_(False)),
    "a weight's memory": at_ten(
        lambda job: setattr(w := job.model.layers[0].weight, "data", w.data * 2)
    ),
    "a resume": at_ten(
        lambda job: job.optimizer.load_state_dict(copy.deepcopy(job.optimizer.state_dict()))
    ),
}


@DEVICES
@pytest.mark.parametrize("change", CHANGES)
def test_it_trains_as_the_plain_step_after_a_change_of(change, device, monkeypatch):
    plain, settings, _ = trained(device, lambda step: step, CHANGES[change])
    if device == "cpu":
        graphs.emulate(monkeypatch)
    graphed, saved, step = trained(device, GraphedStep, CHANGES[change])
    torch.testing.assert_close(graphed, plain, rtol=1e-3, atol=1e-4)
    assert saved == settings
    assert step._graph and not step._misses and (device == "cuda" or graphs.Graph.replays > 20)


def count(job):
    job.calls += 1
    return job.calls / 10


@DEVICES
@pytest.mark.parametrize("inside", [count, lambda job: random.random()])
def test_python_that_has_an_effect_goes_on_running(inside, device, monkeypatch):
    plain, *_ = trained(device, lambda step: step, lambda *_: None, inside)
    if device == "cpu":
        graphs.emulate(monkeypatch)
    with pytest.warns(UserWarning, match="runs it as it is"):
        graphed, *_ = trained(device, GraphedStep, lambda *_: None, inside)
    torch.testing.assert_close(graphed, plain, rtol=1e-3, atol=1e-4)


@DEVICES
@pytest.mark.filterwarnings("ignore:The step's Python")
@pytest.mark.parametrize("kind", ["in place", "a dict", "a leaf"])
def test_what_it_does_to_its_arguments_reaches_the_caller(kind, device, monkeypatch):
    if device == "cpu":
        graphs.emulate(monkeypatch)
    total = torch.zeros(1, device=device, requires_grad=kind == "a leaf")
    totals = {"all": total}
    step = GraphedStep(
        {
            "in place": lambda totals: totals["all"].add_(1),
            "a dict": lambda totals: totals.update(all=totals["all"] + 1),
            "a leaf": lambda totals: totals["all"].sum().backward(),
        }[kind]
    )
    for _ in range(20):
        step(totals)
    assert (total.grad if kind == "a leaf" else totals["all"]) == 20
    assert (step._graph is not None) == (kind == "in place")


@DEVICES
@pytest.mark.filterwarnings("ignore:What the step reads")
@pytest.mark.parametrize("clears", ["outside", "outside, in place", "inside"])
def test_an_optimizer_outside_it_gets_the_gradients(clears, device, monkeypatch):
    def run(wrap):
        torch.manual_seed(0)
        optimizer = torch.optim.SGD((model := Net().to(device)).parameters(), 0.1)

        @wrap
        def passes(x):
            if clears == "inside":
                model.zero_grad()
            loss_of(model(x)).backward()

        for n in range(30):
            passes(torch.randn(3 if n == 12 else 8, 4).to(device))
            optimizer.step()
            if clears != "inside":
                optimizer.zero_grad(set_to_none=clears == "outside")
        return model.layers[0].weight, passes

    plain, _ = run(lambda passes: passes)
    if device == "cpu":
        graphs.emulate(monkeypatch)
    graphed, passes = run(GraphedStep)
    torch.testing.assert_close(graphed, plain)
    assert (passes._graph is None) == (clears == "outside")


@DEVICES
def test_a_step_that_uploads_and_indexes_from_the_host_is_replayed(device, monkeypatch):
    def run(wrap):
        torch.manual_seed(0)
        model, counts, losses = Net().to(device), torch.zeros(1), []
        optimizer = torch.optim.Adam(model.parameters(), 0.05)

        @wrap
        def step(x, counts):
            calls.add(object())
            optimizer.zero_grad()
            padded = torch.cat([x.float(), torch.ones(len(x), 1)], 1).to(device)
            (loss := loss_of(model(padded)[torch.arange(len(x)), 0])).backward()
            optimizer.step()
            counts += len(x)
            return loss

        for rows in [8] * 15 + [3] + [8] * 15:
            losses.append(step(torch.randn(rows, 3).double(), counts).item())
        return losses, counts.item()

    calls = set()
    plain = run(lambda step: step)
    if device == "cpu":
        graphs.emulate(monkeypatch)
    calls.clear()
    torch.testing.assert_close(run(graphed_on_gpu), plain, rtol=1e-3, atol=1e-5)
    assert len(calls) < 8


def test_a_step_without_a_gpu_runs_as_it_is():
    model = Net()
    assert graphed_on_gpu(lambda x: model(x))(torch.ones(4)).requires_grad


@pytest.mark.gpu
def test_a_number_on_the_host_that_is_changed_in_place_is_followed():
    def run(wrap):
        factor, seen = torch.tensor(1.0), []
        step = wrap(lambda x: x * factor)
        for n in range(20):
            if n == 10:
                factor.add_(1)
            seen.append(step(torch.ones(1, device="cuda")).item())
        return seen

    assert run(GraphedStep) == run(lambda step: step)


def epochs(wrap, change=lambda data, epoch: None):
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(22, 3), torch.arange(22))
    loader, batches = DataLoader(data, 4, shuffle=True), []
    for epoch in range(3):
        change(data, epoch)
        batches += [[part.cpu() for part in batch] for batch in wrap(loader)]
    return batches, torch.rand(1)


@DEVICES
def test_a_data_set_on_the_device_gives_the_loaders_own_batches(device, monkeypatch):
    plain, read, original = epochs(lambda loader: loader), [], TensorDataset.__getitem__
    monkeypatch.setattr(TensorDataset, "__getitem__", lambda *a: read.append(1) or original(*a))
    torch.testing.assert_close(epochs(lambda it: on_device(it, device)), plain, rtol=0, atol=0)
    assert len(read) == 22 + 3 * 8


def test_a_sampler_of_the_programs_own_is_not_read_ahead():
    seen = []

    class Hardest(torch.utils.data.Sampler):
        def __iter__(self):
            return (len(seen) for _ in range(5))

    loader = DataLoader(TensorDataset(torch.arange(9)), sampler=Hardest())
    for (batch,) in on_device(loader, "cpu"):
        seen.append(int(batch))
    assert seen == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("rows", [slice(None), 1])
def test_a_data_set_that_is_changed_is_read_again(rows):
    def change(data, epoch):
        data.tensors[0][rows] *= 1 + epoch

    held = epochs(lambda loader: on_device(loader, "cpu"), change)
    torch.testing.assert_close(held, epochs(lambda loader: loader, change), rtol=0, atol=0)


@pytest.mark.parametrize("labels", [list(range(300)), numpy.arange(300)])
def test_one_new_label_is_noticed(labels):
    class Data:
        def __len__(self):
            return len(self.labels)

        def __getitem__(self, index):
            return self.labels[index]

    (data := Data()).labels = labels
    data.ratings = type("Sparse", (dict,), {"__bool__": None})(a=1)  # as scipy's dok_matrix
    loader = DataLoader(torch.utils.data.Subset(data, range(300)), 4)
    assert on_device(loader, "cpu") is on_device(loader, "cpu") is not loader
    labels[1] = 7
    assert (held := on_device(loader, "cpu")) is not loader
    assert next(iter(held)).tolist() == [0, 7, 2, 3]


@pytest.mark.parametrize(("shape", "workers"), [((9, 2), 0), ((8, 3), 0), ((8, 2), 2)])
def test_a_data_set_that_grows_or_is_slow_to_read_is_left_to_its_loader(shape, workers):
    class Data(TensorDataset):
        def __getitem__(self, index):
            time.sleep(0.002)
            return super().__getitem__(index)

    loader = DataLoader(Data(torch.zeros(8, 2)), 4, num_workers=workers)
    assert on_device(loader, "cpu") is not loader
    loader.dataset.tensors = (torch.ones(shape),)
    assert on_device(loader, "cpu") is loader


def test_a_job_that_uses_no_gpu_keeps_its_loader(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert on_device(loader := DataLoader(range(8), 4)) is loader


def test_a_batch_may_be_changed_while_autograd_holds_the_one_before():
    weight, losses = torch.ones(2, requires_grad=True), []
    for (x,) in on_device(DataLoader(TensorDataset(torch.ones(4, 2)), 2), "cpu"):
        losses.append((x.mul_(2) * weight).sum())
    sum(losses).backward()
    assert weight.grad.tolist() == [8, 8]


@pytest.mark.parametrize("sample", [lambda n: torch.rand(2), lambda n: (n, f"name {n}")])
def test_samples_that_cannot_be_held_come_from_the_loader(sample):
    data = type("Data", (), {"__len__": lambda _: 30, "__getitem__": lambda _, n: sample(n)})()
    assert on_device(loader := DataLoader(data, 4), "cpu") is loader
