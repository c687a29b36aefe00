"""What a program can see of torch. It must print and warn the same with the hook as without."""

import copy
import inspect
import os
import pickle
import sys
import tempfile
import warnings

import torch
from torch.utils.data import DataLoader, Dataset


@torch.jit.script
def dump(x: torch.Tensor, path: str, really: bool) -> torch.Tensor:
    if really:
        torch.save(x, path)
    return x + 1


class Shy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        print("saw", function in (torch.Tensor.to, torch.Tensor.item))
        return super().__torch_function__(function, types, args, kwargs)


class Numbers(Dataset):
    def __len__(self):
        return 14

    def __getitem__(self, index):
        return torch.full((2,), float(index))


class OwnLoader(DataLoader):
    """As torchdata's StatefulDataLoader, it never calls DataLoader.__init__."""

    def __init__(self, dataset):
        self.dataset = dataset  # own loader
        vars(self).update(vars(DataLoader(range(14))) | {"dataset": dataset})


class Spoken:
    def __reduce__(self):
        warnings.warn("pickled", stacklevel=4)  # the caller of torch.save
        return int, ()


def look_around():
    for function in (DataLoader.__init__, torch.optim.Optimizer.__init__, torch.save):
        spec = inspect.getfullargspec(function)
        print(spec.args, spec.varargs, spec.kwonlyargs, function.__name__, function.__module__)
        print(list(inspect.signature(function).parameters), len(inspect.getsource(function)))
    print(pickle.loads(pickle.dumps(torch.save)) is torch.save)
    print(len(copy.deepcopy(DataLoader(Numbers()))), torch.Tensor.to.__name__)
    print(torch.ones(1).as_subclass(Shy).to("cpu").item())
    with tempfile.TemporaryDirectory() as folder:
        print(dump(torch.ones(1), os.path.join(folder, "x.pt"), True), os.listdir(folder))


def be_warned(loss):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.set_warn_always(True)
        float(loss)
        torch.ones(1, dtype=torch.cfloat).to(torch.float)
        torch.jit.trace(lambda x: x * x.item() if x else x, torch.ones(1), check_trace=False)
        torch.save(Spoken(), os.devnull)
        warnings.filterwarnings("ignore", module="__main__")
        torch.ones(1, dtype=torch.cfloat).to(torch.float)
    for warning in caught:
        print("warned:", os.path.basename(warning.filename), warning.lineno, warning.category)


def fail(loss):
    for call in (lambda: loss.to("nowhere"), torch.ones(2).item, lambda: DataLoader([], -1)):
        try:
            call()
        except Exception as error:
            print(repr(error)[:60])


torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
groups = [{"params": [model.weight]}, {"params": [model.bias]}]
optimizer = torch.optim.SGD(groups, lr=0.001)
for step, batch in enumerate(OwnLoader(Numbers())):
    loss = model(batch).square().mean()
    loss.backward()
    for _ in groups:  # as DeepSpeed does
        optimizer.step()
    optimizer.zero_grad()
    if step in (0, 4, 13):  # before, in and after the capture
        look_around()
        be_warned(loss)
        fail(loss)
print("loss", loss.item(), torch.rand(1).item())
sys.exit(3)
