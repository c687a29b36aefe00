"""As one_process.py, for communication. Both ranks use the first GPU."""

import contextlib
import os

import torch
import torch.distributed as dist
from parts import DEVICE, WITH_RANGES, mlp, noise, program, train
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH = 256


def _join(model=None, backend="nccl", wrapped=True, **options):
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    os.environ.update(NCCL_HOSTID=f"host{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo")
    os.environ.update(NCCL_IB_DISABLE="1", NCCL_P2P_DISABLE="1", NCCL_SHM_DISABLE="1")
    dist.init_process_group(backend if DEVICE == "cuda" else "gloo")
    model = model or mlp(width=WIDTH)
    return DistributedDataParallel(model, **options) if wrapped else model


def _train(model, **options):
    x = noise(64, WIDTH)
    train(model, lambda n: model(x).mean(), **options)


def _normed():
    return mlp(between=lambda: nn.BatchNorm1d(WIDTH), width=WIDTH)


@program(ranks=2)
def reduces_every_micro_batch(hit):
    model, x = _join(), noise(64, WIDTH)

    def loss_of(n):
        for _ in range(3):
            with contextlib.nullcontext() if hit else model.no_sync():
                model(x).mean().backward()
        return model(x).mean()

    train(model, loss_of)


@program(ranks=2)
def sync_batch_norm(hit):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(_normed()) if hit else _normed()
    _train(_join(model, broadcast_buffers=False))


@program(WITH_RANGES, ranks=2)
def buffer_broadcast(hit):
    (model := _normed()).register_buffer("table", noise(100_000, WIDTH))
    _train(_join(model, broadcast_buffers=hit))


@program(ranks=2)
def unused_parameters(hit):
    model = mlp(width=WIDTH)
    model.spare = nn.Parameter(noise(8), requires_grad=hit)
    _train(_join(model, find_unused_parameters=hit))


@program(ranks=2)
def gloo_for_gpu_tensors(hit):
    _train(_join(mlp(32, width=WIDTH), "gloo" if hit else "nccl"))


@program(ranks=2)
def object_collectives(hit):
    def gather(n):
        for _ in range(4 * (hit or n == 0)):
            dist.all_gather_object([None, None], {"step": n})

    _train(_join(), after=gather)


@program(ranks=2)
def logging_across_ranks(hit):
    from torchmetrics import MeanSquaredError

    model, x = _join(), noise(8)
    metrics = [MeanSquaredError(dist_sync_on_step=hit).to(DEVICE) for _ in range(2)]
    _train(model, after=lambda n: [each(x, x) for each in metrics])


@program(WITH_RANGES, ranks=2)
def barrier_each_step(hit):
    _train(_join(), after=lambda n: (hit or n == 0) and dist.barrier())


@program(ranks=2)
def reduces_after_backward(hit):
    optimizer = torch.optim.SGD((model := _join(wrapped=not hit)).parameters(), 1e-6)

    def reduce(*_):
        for weight in model.parameters() if hit else ():
            dist.all_reduce(weight.grad)

    optimizer.register_step_pre_hook(reduce)
    _train(model, optimizer=optimizer)


@program(WITH_RANGES, ranks=2)
def distributed_debug(hit):
    dist.set_debug_level(dist.DebugLevel.DETAIL if hit else dist.DebugLevel.OFF)
    _train(_join(bucket_cap_mb=0.5))
