"""What the programs share."""

import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, ROWS = (2048, 2048) if DEVICE == "cuda" else (64, 64)
#: By a trap's id: a function of `hit` that trains, and the flags of `nsysan profile`.
PROGRAMS = {}


def program(*flags, ranks=1):
    def add(function):
        PROGRAMS[function.__name__] = function, flags, ranks
        return function

    return add


WITH_RANGES = "--profiler=torch"


def noise(*shape, **options):
    return torch.randn(*shape, device=DEVICE, **options)


def mlp(depth=8, between=nn.ReLU, width=WIDTH):
    layers = (each for _ in range(depth) for each in (nn.Linear(width, width), between()))
    return nn.Sequential(*layers).to(DEVICE)


def train(model, loss_of, optimizer=None, after=lambda n: None, steps=40):
    torch.set_float32_matmul_precision("high")
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 1e-6)
    for n in range(steps):
        loss_of(n).backward()
        optimizer.step()
        after(n)
        optimizer.zero_grad()


def around_mlp(use, model=None, **options):
    """`use` gets the output of a plain network and the step's number, and gives the loss."""
    model, x = model or mlp(), noise(ROWS, WIDTH)
    train(model, lambda n: use(model(x), n).float().mean(), **options)


def alone(function, *shape, dtype=torch.float32, times=1):
    """Train one tensor through `function`."""
    weights = nn.ParameterList([noise(*shape, dtype=dtype)])
    train(weights, lambda n: sum(function(weights[0], n).mean() for _ in range(times)))


def llama(kind="Llama", **more):
    import transformers

    sizes = {"hidden_size": WIDTH // 2, "intermediate_size": WIDTH // 2, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 8}
    config = getattr(transformers, f"{kind}Config")(vocab_size=1024, **sizes | heads | more)
    with torch.device(DEVICE):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
