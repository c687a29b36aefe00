"""For each trap a few lines that provoke it, if `hit`, and otherwise just miss it."""

import contextlib

import torch
from parts import (
    DEVICE,
    ROWS,
    WIDTH,
    WITH_RANGES,
    alone,
    around_mlp,
    llama,
    mlp,
    noise,
    program,
    train,
)
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

HALF = torch.bfloat16


def _doubling(x, n, kernel, **constants):
    out = torch.empty_like(x)
    kernel[lambda meta: (x.numel() // meta["BLOCK"],)](x, out, n, **constants)
    return x + out


@program()
def triton_autotune(hit):
    from own_kernels import tuned

    around_mlp(lambda out, n: _doubling(out, 32 + 16 * n * hit, tuned))


@program()
def triton_recompiles(hit):
    from own_kernels import fixed

    around_mlp(lambda out, n: _doubling(out, n * hit, fixed, BLOCK=1024))


@program()
def dynamo_recompiles(hit):
    torch._dynamo.config.recompile_limit = 100
    compiled = torch.compile(lambda x: x.sin() * 2, dynamic=False, backend="aot_eager")
    around_mlp(lambda out, n: compiled(out[: ROWS - n * hit]))


def _convolving(hit):
    model = nn.Sequential(nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3)).to(DEVICE)
    train(model, lambda n: model(noise(ROWS // 64, 32, 96, 96 + n * hit)).mean())


@program()
def cudnn_benchmark_search(hit):
    torch.backends.cudnn.benchmark = True
    _convolving(hit)


@program(WITH_RANGES)
def convolution_plans(hit):
    _convolving(hit)


@program()
def cudnn_attention_builds(hit):
    def attend(x, n):
        q = x[:, :, : 512 - n * hit].contiguous()
        with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH], set_priority=True):
            return F.scaled_dot_product_attention(q, q, q)

    alone(attend, ROWS // 64, 16, 512, 64, dtype=HALF)


@program()
def cufft_plans(hit):
    around_mlp(lambda out, n: torch.fft.rfft(out[:64], 3001 + 2 * n * hit).abs())


@program()
def graph_recapture(hit):
    graphs, frozen = {}, mlp(40, width=64).requires_grad_(False)

    def replay(out, n):
        if (rows := 64 + n * hit) not in graphs:
            frozen(x := noise(rows, 64))
            with torch.cuda.graph(graphs.setdefault(rows, torch.cuda.CUDAGraph())):
                frozen(x)
        graphs[rows].replay()
        return out

    around_mlp(replay)


@program()
def kernels_rebuilt(hit):
    def scaled(out, n):
        code = f"template <typename T> T scale(T x) {{ return x * {2 + n * hit}; }}"
        if hit or not n:
            scaled.kernel = torch.cuda.jiterator._create_jit_fn(code)
        return out + scaled.kernel(out.detach())

    around_mlp(scaled)


@program()
def optimizer_step_count(hit):
    optimizer = torch.optim.Adam((model := mlp(24)).parameters(), 1e-6, fused=not hit)

    def as_if_loaded_onto_the_gpu(n):
        for state in optimizer.state.values() if n == 0 else ():
            state["step"] = state["step"].to(DEVICE)

    around_mlp(lambda out, n: out, model, optimizer=optimizer, after=as_if_loaded_onto_the_gpu)


def _updating(metric, arguments):
    metric = metric.to(DEVICE)
    around_mlp(lambda out, n: [metric.update(*arguments(out.detach())) for _ in range(8)] and out)


@program()
def metric_checks(hit):
    from torchmetrics.classification import BinaryAccuracy

    _updating(BinaryAccuracy(validate_args=hit), lambda out: (out[0].sigmoid(), (out[1] > 0).int()))


@program()
def metric_nan_check(hit):
    from torchmetrics import SumMetric

    _updating(SumMetric(nan_strategy="warn" if hit else "disable"), lambda out: [out[0]])


@program()
def distribution_checks(hit):
    def likelihood(out, n):
        normal = torch.distributions.Normal
        parts = out.chunk(8)
        return sum(normal(x, x.exp(), validate_args=hit).log_prob(x / 2) for x in parts)

    around_mlp(likelihood)


def _with_trainer(**options):
    from transformers import Trainer, TrainingArguments

    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1024, (640, ROWS // 4))]
    quiet = {"report_to": "none", "disable_tqdm": True, "save_strategy": "no", "max_steps": 40}
    arguments = TrainingArguments(
        "out", accelerator_config={"non_blocking": True}, **quiet | options
    )
    Trainer(llama(), arguments, train_dataset=rows).train()


@program()
def trainer_nan_filter(hit):
    _with_trainer(logging_nan_inf_filter=hit, per_device_train_batch_size=64)


@program()
def overflow_debugging(hit):
    _with_trainer(logging_nan_inf_filter=False, debug="underflow_overflow" * hit)


@program()
def attention_mask_check(hit):
    model, ids = llama(), torch.randint(1024, (32, ROWS // 4), device=DEVICE)
    mask = torch.ones_like(ids) if hit else None
    train(model, lambda n: model(ids, attention_mask=mask, labels=ids).loss)


@program()
def expert_loop(hit):
    model, ids = llama("Mixtral"), torch.randint(1024, (8, ROWS // 4), device=DEVICE)
    model.set_experts_implementation("eager" if hit else "grouped_mm")
    train(model, lambda n: model(ids, labels=ids).loss)


@program()
def causal_mask_check(hit):
    layer = nn.TransformerEncoderLayer(WIDTH // 4, 8, batch_first=True)
    blocks = nn.ModuleList(nn.TransformerEncoder(layer, 1) for _ in range(6)).to(DEVICE)
    mask = nn.Transformer.generate_square_subsequent_mask(128, DEVICE)

    def loss_of(n):
        x = noise(ROWS // 32, 128, WIDTH // 4)
        for block in blocks:
            x = block(x, mask, is_causal=None if hit else True)
        return x.mean()

    train(blocks, loss_of)


@program()
def batch_norm_average(hit):
    model = mlp(16, lambda: nn.BatchNorm1d(WIDTH, momentum=None if hit else 0.1))
    around_mlp(lambda out, n: out, model)


@program(WITH_RANGES)
def linalg_error_check(hit):
    def factored(out, n):
        squares = [x[:32] @ x[:32].T + torch.eye(32, device=DEVICE) for x in out.chunk(2) * 4]
        factor = torch.linalg.cholesky if hit else lambda x: torch.linalg.cholesky_ex(x).L
        return out.mean() + sum(factor(each.detach()) for each in squares)

    around_mlp(factored)


@program()
def size_from_values(hit):
    def positive(x):
        return x[x.detach()[:, 0] >= 0].sum() if hit else (x * (x.detach()[:, :1] >= 0)).sum()

    around_mlp(lambda out, n: sum(map(positive, out.chunk(8))))


@program()
def unsorted_sequences(hit):
    lengths, rnn = torch.arange(32, 0, -1), nn.utils.rnn

    def packed(x):
        sequences = rnn.pack_padded_sequence(x[:32, :32], lengths, enforce_sorted=not hit)
        return rnn.pad_packed_sequence(sequences)[0]

    around_mlp(lambda out, n: sum(map(packed, out.chunk(2))))


@program()
def anomaly_detection(hit):
    torch.autograd.set_detect_anomaly(hit)
    around_mlp(lambda out, n: out)


@program()
def gradient_watching(hit):
    from torch.utils.tensorboard import SummaryWriter

    writer, model = SummaryWriter("logs"), mlp()

    def log(n):
        for name, weight in model.named_parameters() if hit or n == 0 else ():
            writer.add_histogram(name, weight.grad.flatten()[:20_000], n)

    around_mlp(lambda out, n: out, model, after=log)


@program()
def dispatch_mode(hit):
    from torch.utils.flop_counter import FlopCounterMode

    model, x = mlp(60, width=64), noise(64, 64)

    def loss_of(n):
        with FlopCounterMode(display=False) if hit or n == 0 else contextlib.nullcontext():
            return model(x).mean()

    train(model, loss_of)


def _gathering(hit):
    torch.use_deterministic_algorithms(hit, warn_only=True)
    rows = torch.randint(64, (ROWS * 32, 1), device=DEVICE).expand(-1, 256)
    alone(lambda x, n: x.gather(0, rows) + torch.empty(rows.shape, device=DEVICE).zero_(), 64, 256)


@program(WITH_RANGES)
def deterministic_mode(hit):
    _gathering(hit)


@program()
def deterministic_kernels(hit):
    _gathering(hit)


def _after_each_layer(look):
    for layer in (model := mlp(12)):
        layer.register_forward_hook(lambda _, __, out: (look(out), out)[1])
    around_mlp(lambda out, n: out, model)


@program(WITH_RANGES)
def nan_checks(hit):
    _after_each_layer(lambda out: bool(out.isnan().any()) if hit else out.isnan().any())


@program()
def timers(hit):
    _after_each_layer(lambda _: torch.cuda.synchronize() if hit else torch.cuda.Event().record())


@program()
def optimizer_on_cpu(hit):
    weight = torch.randn(WIDTH, WIDTH, device="cpu" if hit else DEVICE, requires_grad=True)
    optimizer = torch.optim.Adam([weight])
    around_mlp(lambda out, n: out @ weight.to(DEVICE), optimizer=optimizer)


@program(WITH_RANGES)
def random_on_cpu(hit):
    where = "cpu" if hit else DEVICE
    around_mlp(lambda out, n: out + torch.randn(out.shape, device=where).to(DEVICE))


@program(WITH_RANGES)
def layers_on_cpu(hit):
    first = nn.Linear(WIDTH, WIDTH, device=(where := "cpu" if hit else DEVICE))
    x = torch.randn(256, WIDTH, device=where)
    around_mlp(lambda out, n: out[:64] + first(x).detach()[:64].to(DEVICE))


@program()
def layers_offloaded(hit):
    from accelerate import cpu_offload

    frozen = mlp().requires_grad_(False)
    frozen = cpu_offload(frozen.cpu(), torch.device(DEVICE)) if hit else frozen
    around_mlp(lambda out, n: out + frozen(out.detach()))


@program()
def activations_offloaded(hit):
    with torch.autograd.graph.save_on_cpu() if hit else contextlib.nullcontext():
        around_mlp(lambda out, n: out, mlp(3))


@program()
def cpu_library(hit):
    from sklearn.metrics import roc_auc_score

    def scored(out, n):
        if hit or n == 0:
            scores = out.detach().flatten()[:100_000].cpu().numpy()
            roc_auc_score(scores > scores.mean(), scores)
        return out

    around_mlp(scored)


@program()
def round_trip(hit):
    def centred(out, n):
        x = out.detach()
        order = torch.from_numpy(x[:256].cpu().numpy().argsort()) if hit else x[:256].argsort()
        return out[:256].gather(1, order.to(DEVICE))

    around_mlp(centred)


@program()
def unaligned_products(hit):
    x = noise(4 * ROWS, 768, dtype=HALF)
    alone(lambda weight, n: x @ weight.T, 50257 if hit else 50304, 768, dtype=HALF)


def _attending(shape, dtype, times=1, query=slice(None), **options):
    attend = F.scaled_dot_product_attention
    alone(lambda x, n: attend(x[..., query, :], x, x, **options), *shape, dtype=dtype, times=times)


@program()
def attention_math(hit):
    _attending((64, ROWS // 2, 64) if hit else (8, 8, ROWS // 2, 64), HALF, 4)


@program()
def attention_with_mask(hit):
    torch.backends.cuda.enable_cudnn_sdp(False)  # as it is before Hopper
    mask = torch.ones(ROWS, ROWS, dtype=torch.bool, device=DEVICE).tril()
    _attending((8, 16, ROWS, 64), HALF, **{"attn_mask": mask} if hit else {"is_causal": True})


@program()
def attention_few_blocks(hit):
    _attending((1, 8, 16 * ROWS, 64) if hit else (64, 8, ROWS // 4, 64), torch.float32, 2, slice(1))


@program()
def float64(hit):
    kind = torch.float64 if hit else torch.float32
    model, x = mlp().to(kind), noise(ROWS, WIDTH, dtype=kind)
    train(model, lambda n: model(x).mean())


@program()
def convolution_without_cudnn(hit):
    torch.backends.cudnn.enabled = not hit
    model, x = nn.Conv3d(32, 32, 3).to(DEVICE), noise(ROWS // 64, 32, 24, 48, 48)
    train(model, lambda n: model(x).mean())


@program()
def index_backward(hit):
    rows = torch.randint(16, (ROWS * 64,), device=DEVICE)
    alone(lambda x, n: x[rows] if hit else x.index_select(0, rows), 16, 256)


@program("--whole")
def growing_cache(hit):
    model, ids = llama(), torch.randint(1024, (64, 2 * ROWS), device=DEVICE)
    torch.backends.cuda.enable_cudnn_sdp(False)
    cache = {} if hit else {"cache_implementation": "static", "disable_compile": True}
    model.generate(ids, max_new_tokens=60, min_new_tokens=60, **cache)


@program()
def optimizer_by_tensor(hit):
    optimizer = torch.optim.Adam((model := mlp(30, width=64)).parameters(), foreach=not hit)
    train(model, lambda n: model(noise(64, 64)).mean(), optimizer)


@program()
def recurrent_cells(hit):
    torch.backends.cudnn.enabled = not hit
    model, x = nn.LSTM(128, 128).to(DEVICE), noise(40, 32, 128)
    train(model, lambda n: model(x)[0].mean())


@program()
def scan_few_blocks(hit):
    shape = (4, ROWS * 512) if hit else (ROWS * 8, 1024)
    alone(lambda x, n: x.cumsum(1), *shape, times=4)


@program()
def batch_norm_few_blocks(hit):
    layout = torch.contiguous_format if hit else torch.channels_last
    model = nn.Sequential(*(nn.BatchNorm2d(8) for _ in range(4))).to(DEVICE)
    x = noise(ROWS // 32, 8, 256, 256).to(memory_format=layout)
    train(model, lambda n: model(x).square().mean())


@program()
def few_blocks(hit):
    shape = (4, ROWS * 512) if hit else (ROWS * 16, 1024)
    alone(lambda x, n: x.softmax(1), *shape, times=4)


def _with_jax(size_of, **settings):
    import jax

    for name, value in settings.items():
        jax.config.update(name, value)
    layer, weight = jax.jit(lambda x, w: jax.numpy.tanh(x @ w)), jax.numpy.eye(WIDTH)
    for n, size in enumerate(size_of):
        with jax.profiler.TraceAnnotation(f"step {n}"):
            x = jax.numpy.ones((size, WIDTH))
            for _ in range(20):
                x = layer(x, weight)
    x.block_until_ready()


@program("--whole")
def xla_recompiles(hit):
    _with_jax(range(ROWS, ROWS + 8) if hit else [4 * ROWS] * 400)


@program("--whole")
def jax_debug_nans(hit):
    _with_jax([4 * ROWS] * 200, jax_debug_nans=hit)
