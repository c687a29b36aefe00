"""One step of a job for each trap, named by its id. With `hit` false it is a near miss."""

import json
from contextlib import ExitStack, contextmanager

from analysis.loop import CALL, COMPUTE, MS
from analysis.networks import BF16_GEMM, FLASH, FUSED_ADAM, MUL, SOFTMAX, TF32_CONV, aten, launch
from support.builder import PID
from support.timelines import HOOK

SCENES = {}
SITE = "/env/lib/python3.12/site-packages/"
TOP = ("main", "/home/ann/project/train.py", 90)
ANY = "void at::native::reduce_kernel<512, 1, ReduceOp<bool, at::native::or_kernel_cuda>>(R)"
CAT = "void at::native::CatArrayBatchedCopy<c10::BFloat16, unsigned int, 4>(T)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
ALL_GATHER = "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
CUDNN_SDPA = "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7_64x128x64_4x1x1"
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"
OTHER_THREAD = PID + 1


def scene(step):
    """A second scene of one trap has a name such as `id__how`."""
    SCENES[step.__name__] = step
    return step


def products(loop, ms=10):
    launch(loop, *[(BF16_GEMM, ms / 4)] * 4)


@contextmanager
def inside(loop, *ranges):
    with ExitStack() as stack:
        for name in ranges:
            stack.enter_context(loop.range(name))
        yield


def under(loop, *frames):
    """Each is "file:function" of a library, the innermost first."""
    parts = (frame.split(":") for frame in frames)
    return loop.python(*((function, SITE + file, 7) for file, function in parts), TOP)


def hooked(loop, via, call=".item()"):
    about = {"file": "train.py", "line": 7, "call": call, "via": via}
    return loop.range(f"sync {json.dumps(about)}", domain=HOOK)


def facts(loop, n, **given):
    if n == 0:
        loop.trace.mark(f"facts {json.dumps(given)}", loop.now, domain=HOOK)


def read_by_autograd(loop):
    loop.trace.thread_name(OTHER_THREAD, "pt_autograd_0")
    loop._enqueue(loop.trace.d2h, COMPUTE, 2_000, pinned=True, bytes=1, thread=OTHER_THREAD)
    end = max(loop._ready.values()) + CALL
    loop.trace.call("cudaStreamSynchronize_v3020", loop.now, end, thread=OTHER_THREAD)
    loop.now = end


def backward(loop, ms=10):
    with loop.range(BACKWARD):
        products(loop, ms)


def update(loop):
    with loop.range("Optimizer.step#AdamW.step"):
        launch(loop, (FUSED_ADAM, 0.2))


def by_frame(id_, frame, other, hidden=True):
    """The host works under a library's function. In the near miss, under another one of it."""

    def step(loop, n, hit):
        products(loop)
        with under(loop, frame if hidden else other):  # the GPU is still busy
            loop.work(5)
        with under(loop, frame if hit else other):
            loop.work(25)

    SCENES[id_] = step


def by_site(id_, via, other, call=".item()", also=None):
    """A library reads a value, and the queue is then empty. In the near miss another file does."""

    def step(loop, n, hit):
        if also:
            also(loop, n)
        products(loop)
        with hooked(loop, f"{via if hit else other}:9", call):
            loop.item()
        loop.work(3)

    SCENES[id_] = step


def by_operator(id_, operator):
    """In the near miss the operator runs, but the program's own read makes the sync."""

    def step(loop, n, hit):
        with loop.range(operator):
            products(loop)
            if hit:
                loop.item()
        if not hit:
            loop.item()
        loop.work(3)

    SCENES[id_] = step


def by_kernel(id_, kernel, other=None, also=None):
    """In the near miss it is another kernel, or the same one takes little time."""

    def step(loop, n, hit):
        if also:
            also(loop, n)
        products(loop)
        launch(loop, (kernel, 5) if hit else (other, 5) if other else (kernel, 0.2))

    SCENES[id_] = step


def by_grid(id_, kernel):
    def step(loop, n, hit):
        products(loop)
        loop._enqueue(
            loop.trace.kernel, COMPUTE, 5 * MS, name=kernel, grid=8 if hit else (8, 64, 1)
        )

    SCENES[id_] = step


def by_stall(id_, call, kernel):
    """In the near miss it happens once, in a later step, as a lazy load does."""

    def step(loop, n, hit):
        products(loop)
        if hit or n == 3:
            loop.work(30)
            loop.cuda(call, 2)
        launch(loop, (kernel, 1))

    SCENES[id_] = step


# A library that searches or compiles again

_AUTOTUNER = "triton/runtime/autotuner.py:"
by_frame("triton_autotune", f"{_AUTOTUNER}_bench", f"{_AUTOTUNER}run", hidden=False)
by_frame("triton_recompiles", "triton/compiler/compiler.py:compile", "triton/runtime/jit.py:run")
by_frame("dynamo_recompiles", "torch/_dynamo/convert_frame.py:_compile", "torch/_ops.py:__call__")
by_frame("xla_recompiles", "jax/_src/compiler.py:backend_compile", "jax/_src/pjit.py:cache_miss")
by_stall("cudnn_attention_builds", "cuLibraryLoadData", CUDNN_SDPA)
by_stall("cufft_plans", "cuModuleLoadData", "void regular_fft<512u, EPT<8u>, float>(K)")
by_stall("graph_recapture", "cudaGraphInstantiateWithFlags_v11040", MUL)
by_stall("kernels_rebuilt", "cuModuleLoadData", "my_kernel")


@scene
def kernels_rebuilt__not_each_first_use(loop, n, hit):
    products(loop)
    loop.work(30)
    loop.cuda("cuModuleLoadData", 2)
    launch(loop, ("my_kernel" if hit else f"kernel_{n}", 1))


@scene
def triton_autotune__unnamed(loop, n, hit):
    products(loop)
    for _ in range(12 * (hit or n == 0)):
        launch(loop, (aten("FillFunctor", "int"), 0.1))
        loop.cuda("cudaEventRecordWithFlags_v11010", 0.005)
        launch(loop, ("_attn_fwd", 0.5))
    loop.sync()
    loop.cuda("cudaEventElapsedTime_v3020", 0.005)


def trials(loop, kernel):
    for _ in range(4):
        launch(loop, (kernel, 0.5), (kernel, 0.5))
        loop.sync("cudaEventSynchronize_v3020")
        loop.work(0.3)


@scene
def cudnn_benchmark_search(loop, n, hit):
    with loop.range("aten::cudnn_convolution"):
        if hit or n == 0:
            trials(loop, TF32_CONV)
        launch(loop, (TF32_CONV, 5))


@scene
def cudnn_benchmark_search__unnamed(loop, n, hit):
    """A program that times its own convolutions allocates no workspace for that."""
    products(loop)
    loop.work(12)
    if hit:
        loop.cuda("cudaMemGetInfo_v3020", 0.1)
    trials(loop, TF32_CONV)
    products(loop)


@scene
def convolution_plans(loop, n, hit):
    with loop.range("aten::cudnn_convolution"):
        loop.work(20 if hit or n == 0 else 0.05)
        launch(loop, (TF32_CONV, 5))


@scene
def operator_search(loop, n, hit):
    with loop.range("aten::mm"):
        if hit or n == 0:
            trials(loop, BF16_GEMM)
        products(loop, 4)


# A debugging mode that was left on


@scene
def anomaly_detection(loop, n, hit):
    """In the near miss a hook of the program's reads a gradient's norm."""
    for _ in range(4):
        with loop.range(BACKWARD):
            products(loop, 1)
            with loop.range("aten::_is_any_true" if hit else "aten::norm"):
                launch(loop, (MUL, 0.01))
            with loop.range("aten::item"):
                loop.item()
        loop.work(0.3)


@scene
def anomaly_detection__unnamed(loop, n, hit):
    for _ in range(4):
        products(loop, 1)
        loop._enqueue(loop.trace.kernel, COMPUTE, 9_000, name=ANY, thread=OTHER_THREAD)
        read_by_autograd(loop) if hit else loop.item()
        loop.work(0.3)


by_site("overflow_debugging", "transformers/debug_utils.py", "transformers/utils/generic.py")
by_site("gradient_watching", "wandb/integration/torch/wandb_torch.py", "wandb/sdk/wandb_run.py")
by_frame("jax_debug_nans", "jax/_src/dispatch.py:check_special", "jax/_src/dispatch.py:apply")
by_frame(
    "dispatch_mode", "torch/utils/flop_counter.py:__torch_dispatch__", "torch/_tensor.py:split"
)
by_kernel("nan_check_kernels", "void c10d::checkForNaN<float>(float*, unsigned long)")


@scene
def distributed_debug(loop, n, hit):
    """A program may well gather over gloo by itself."""
    for _ in range(2):
        products(loop, 2)
        for name in ["gloo:all_gather", *["gloo:send"] * hit]:
            with loop.range(name):
                loop.work(3)
        launch(loop, (ALL_REDUCE, 0.01))


@scene
def deterministic_mode(loop, n, hit):
    with inside(loop, "aten::empty" if hit else "aten::zero_", "aten::fill_"):
        launch(loop, (aten("FillFunctor"), 3))
    products(loop)


@scene
def deterministic_kernels(loop, n, hit):
    facts(loop, n, settings=["deterministic"] * hit)
    launch(loop, ("void cudnn::cnn::wgrad_alg1_engine<float, float, 128>(int)", 5))
    products(loop)


@scene
def nan_checks(loop, n, hit):
    for layer in range(12):
        products(loop, 1)
        if hit or layer == 11:
            with loop.range("aten::isnan"):
                launch(loop, (ANY, 0.01))
            loop.item()
            loop.work(0.5)


@scene
def timers(loop, n, hit):
    for layer in range(12):
        products(loop, 1)
        for _ in range(1 if hit else 12 * (layer == 11)):
            loop.sync()
            loop.work(0.2)


# Communication


def on_second_gpu(loop):
    loop._enqueue(loop.trace.kernel, 9, 0.1 * MS, name=BF16_GEMM, device=1)


@scene
def data_parallel(loop, n, hit):
    with loop.range("Distributed" * (not hit) + "DataParallel.forward"):
        loop.work(10)
        products(loop, 4)
        on_second_gpu(loop)
    with loop.range("GatherBackward0"):  # of `torch.gather`
        loop.work(0.01)


def micro_batches(loop, reduces, in_forward=False):
    for last in (False, False, True):
        products(loop)
        if in_forward:
            launch(loop, (ALL_REDUCE, 3))
        backward(loop)
        if last or reduces:
            with loop.range(BACKWARD):
                launch(loop, (ALL_REDUCE, 3))
    update(loop)


@scene
def reduces_every_micro_batch(loop, n, hit):
    micro_batches(loop, hit)


@scene
def reduces_every_micro_batch__not_tensor_parallel(loop, n, hit):
    micro_batches(loop, True, in_forward=not hit)


@scene
def sync_batch_norm(loop, n, hit):
    products(loop)
    kernel = "batch_norm_reduce_statistics_kernel" if hit else "batch_norm_transform_input_kernel"
    launch(loop, (ALL_GATHER, 3), (f"void at::native::{kernel}<float>(T)", 0.1))


@scene
def buffer_broadcast(loop, n, hit):
    with loop.range("DistributedDataParallel.forward" if hit else "share the batch"):
        launch(loop, ("ncclDevKernel_Broadcast_RING_LL(ncclDevKernelArgsStorage<4096ul>)", 3))
    products(loop)


@scene
def unused_parameters(loop, n, hit):
    products(loop)
    with loop.range("torch.distributed.ddp.reducer::search_unused_parameters"):
        loop.work(20 if hit else 2)
    loop.work(0 if hit else 18)


@scene
def gloo_for_gpu_tensors(loop, n, hit):
    """In the near miss only a number goes through gloo."""
    products(loop)
    loop.download(100 if hit else 0.0001, pinned=True)
    loop.sync()
    with loop.range("gloo:all_reduce"):
        loop.os("pthread_cond_wait", 20)
    loop.upload(100 if hit else 0.0001, pinned=True)


@scene
def nccl_over_sockets(loop, n, hit):
    """In the near miss it only polls for a late rank."""
    products(loop)
    loop.trace.thread_name(OTHER_THREAD, "NCCL Progress 0")
    launch(loop, (ALL_REDUCE, 10))
    for at in range(loop._ready[COMPUTE] - 10 * MS, loop._ready[COMPUTE], MS // 2):
        loop.trace.os("send" if hit else "recv", at, at + 50_000, thread=OTHER_THREAD)
    loop.sync()


@scene
def peer_copy_through_host(loop, n, hit):
    products(loop)
    on_second_gpu(loop)
    loop.sync()
    start, trace = loop.now, loop.trace
    trace.call("cudaMemcpyPeerAsync_v4000", start, start + CALL, correlation=10 + 2 * n)
    trace.call("cudaMemcpyAsync_v3020", start + CALL, start + 2 * CALL, correlation=11 + 2 * n)
    trace.d2h(start + 3 * CALL, start + 5 * MS, pinned=True, correlation=10 + 2 * n)
    up = {"pinned": True, "device": 1, "stream": 9, "correlation": 11 + 2 * n - hit}
    trace.h2d(start + 5 * MS, start + 10 * MS, **up)
    loop._ready[COMPUTE] = start + 10 * MS
    loop.sync()


_C10D = "torch/distributed/distributed_c10d.py:"
_FABRIC = "lightning/fabric/utilities/distributed.py:"
by_frame("object_collectives", f"{_C10D}all_gather_object", f"{_C10D}all_gather")
by_frame("logging_across_ranks", f"{_FABRIC}_sync_ddp", f"{_FABRIC}__iter__")


@scene
def barrier_each_step(loop, n, hit):
    products(loop)
    with loop.range("c10d::barrier" if hit or n == 5 else "c10d::allreduce_"):
        launch(loop, (ALL_REDUCE, 3))
    loop.sync()


@scene
def reduces_after_backward(loop, n, hit):
    products(loop)
    with loop.range(BACKWARD):
        products(loop)
        launch(loop, *[(ALL_REDUCE, 1)] * (not hit))
    launch(loop, *[(ALL_REDUCE, 1)] * 5)
    update(loop)


@scene
def reduces_after_backward__not_for_logging(loop, n, hit):
    backward(loop)
    launch(loop, *[(ALL_REDUCE, 1)] * 5 * hit)
    update(loop)
    launch(loop, *[(ALL_REDUCE, 1)] * 5 * (not hit))


@scene
def small_collectives(loop, n, hit):
    with loop.range(BACKWARD):
        products(loop)
        launch(loop, *[(ALL_REDUCE, 0.05)] * 60 if hit else [(ALL_REDUCE, 1)] * 3)
    update(loop)


# Work that fell to the CPU


@scene
def optimizer_on_cpu(loop, n, hit):
    """In the near miss its Python is slow, but it launches kernels."""
    products(loop)
    with loop.range("Optimizer.step#AdamW.step"):
        loop.work(40)
        launch(loop, *[(FUSED_ADAM, 0.2)] * (not hit))


@scene
def random_on_cpu(loop, n, hit):
    """In a range that makes the batch, it is input."""
    with inside(loop, "add noise" if hit else "get batch", "aten::randn"):
        loop.work(40)
    loop.upload(20)
    products(loop)


@scene
def layers_on_cpu(loop, n, hit):
    with loop.range("aten::embedding"):
        loop.work(40)
        launch(loop, *[(MUL, 0.1)] * (not hit))
    loop.upload(20)
    products(loop)


_ACCELERATE = "accelerate/utils/modeling.py:set_module_tensor_to_device"
by_frame("layers_offloaded", _ACCELERATE, "accelerate/hooks.py:pre_forward")
by_frame(
    "activations_offloaded", "torch/autograd/graph.py:pack_to_cpu", "torch/utils/checkpoint.py:f"
)
by_frame("cpu_library", "sklearn/metrics/_ranking.py:roc_auc_score", "json/encoder.py:encode")


@scene
def cpu_library__not_once(loop, n, hit):
    products(loop)
    with under(loop, "scipy/optimize/_lsap.py:linear_sum_assignment"):
        loop.work(90 * (hit or n == 4))


@scene
def managed_memory_paging(loop, n, hit):
    launch(loop, ("gather_rows", 20))
    end = loop._ready[COMPUTE]
    loop.trace.copy(end - (15 if hit else 0.5) * MS, end - 100, 11, stream=0)
    loop.sync()


@scene
def round_trip(loop, n, hit):
    """In the near miss the results leave at the step's end, and the next batch comes."""
    products(loop)
    loop.download(10)
    loop.work(20)
    loop.upload(10)
    if hit:
        products(loop)


# A library's own syncs


@scene
def graph_breaks(loop, n, hit):
    with loop.range("Torch-Compiled Region: 0/0"):
        loop.compute(0.1, kernels=20)
        with inside(loop, *["Torch-Compiled Region: 1/0"] * hit):
            loop.compute(0.1, kernels=20)
    with loop.range("Torch-Compiled Region: 2/0"):
        loop.compute(0.1, kernels=20)


@scene
def graph_breaks__sampled(loop, n, hit):
    function = "torch_dynamo_resume_in_forward_at_30" if hit else "forward"
    with loop.python((function, "/home/ann/project/model.py", 30), TOP):
        loop.compute(0.2, kernels=100)


def in_lightning(loop, n):
    facts(loop, n, via=["lightning/pytorch/loops/fit_loop.py"])


def trains(loop, n):
    backward(loop, 1)


_METRICS = "torchmetrics/functional/"
_MIXTRAL = "transformers/models/mixtral/modeling_mixtral.py"
_MASKS = "transformers/masking_utils.py"
_FLASH_UTILS = "transformers/modeling_flash_attention_utils.py"
_TRANSFORMER = "torch/nn/modules/transformer.py"
by_site("grad_scaler", "torch/amp/grad_scaler.py", "torch/amp/autocast_mode.py")
by_site("optimizer_step_count", "torch/optim/adam.py", "torch/optim/lr_scheduler.py")
by_frame("metrics_each_step", "torchmetrics/metric.py:forward", "torchmetrics/metric.py:compute")
by_site("metric_checks", f"{_METRICS}classification/stat_scores.py", f"{_METRICS}regression/mse.py")
by_site("metric_nan_check", "torchmetrics/aggregation.py", "torchmetrics/regression/mse.py")
by_site("distribution_checks", "torch/distributions/distribution.py", "torch/distributed/utils.py")
by_site(
    "lightning_logging", "lightning/fabric/utilities/apply_func.py", "x/y.py", also=in_lightning
)
by_site("trainer_nan_filter", "transformers/trainer.py", "transformers/utils.py", "bool(tensor)")
by_site("attention_mask_check", _MASKS, "transformers/cache_utils.py", also=trains)
by_site("flash_attention_unpadding", _FLASH_UTILS, "transformers/modeling_utils.py")
by_site("expert_loop", _MIXTRAL, "transformers/models/llama/modeling_llama.py")
by_site("causal_mask_check", _TRANSFORMER, "torch/nn/modules/loss.py", "bool(tensor)")
by_site("batch_norm_average", "torch/nn/modules/batchnorm.py", "torch/nn/modules/normalization.py")
by_operator("linalg_error_check", "aten::linalg_inv")
by_operator("size_from_values", "aten::nonzero")
by_site("unsorted_sequences", "torch/nn/utils/rnn.py", "torch/nn/modules/rnn.py")


@scene
def trainer_nan_filter__not_its_logging(loop, n, hit):
    products(loop)
    with hooked(loop, "transformers/trainer.py:9", "bool(tensor)" if hit else ".item()"):
        loop.item()
    loop.work(3)


@scene
def lightning_logging__not_fabric(loop, n, hit):
    facts(loop, n, via=["lightning/pytorch/loops/fit_loop.py"] * hit)
    products(loop)
    with hooked(loop, "lightning/fabric/wrappers.py:9"):
        loop.item()
    loop.work(3)


@scene
def grad_scaler__unnamed(loop, n, hit):
    check = "void multi_tensor_apply_kernel<_amp_foreach_non_finite_check_and_unscale_cuda_>()"
    products(loop)
    launch(loop, (check, 0.1), *[(FUSED_ADAM, 0.2)] * (not hit))
    loop.item()
    loop.work(3)


@scene
def distribution_checks__sampled(loop, n, hit):
    products(loop)
    with under(loop, f"torch/{'distributions' if hit else 'nn'}/normal.py:__init__"):
        loop.item()
    loop.work(3)


# A slow kernel that stands in

_CUTLASS = "void cutlass::Kernel2<cutlass_{}>(Params)"
_EFFICIENT = "fmha_cutlassF_{}_aligned_64x64_rf_sm80(PyTorchMemEffAttention::AttentionKernel)"
_MAGMA = "void magma_sgemmEx_kernel<float, {0}, {0}, true, false, 6, 4, 6, 3, 4>(int)"
by_kernel(
    "unaligned_products",
    _CUTLASS.format("75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1"),
    _CUTLASS.format("80_simt_sgemm_256x128_8x4_nn_align1"),  # float32 needs no alignment
)
by_kernel("attention_with_mask", _EFFICIENT.format("bf16"), _EFFICIENT.format("f32"))
by_kernel("bfloat16_emulated", _MAGMA.format("__nv_bfloat16"), _MAGMA.format("float"))
by_kernel("float64", aten("CUDAFunctor_add", "double"), FUSED_ADAM + "(double, double)")
by_kernel("convolution_without_cudnn", "void at::native::vol2col_kernel<c10::BFloat16>(long)")
by_kernel("naive_convolution", "naive_conv_ab_nonpacked_fwd_nchw_float_double_float", TF32_CONV)
by_kernel("index_backward", "void indexing_backward_kernel<float, 4>(long const*)")
by_kernel("dequantizing", "void kDequantizeBlockwise<__half, 512, 64, 8, 2>(float*)")


@scene
def attention_math(loop, n, hit):
    """In the near miss the program writes attention out itself."""
    with loop.range("aten::_scaled_dot_product_attention_math" if hit else "attend"):
        launch(loop, (BF16_GEMM, 2), (SOFTMAX, 4), (BF16_GEMM, 2))
    launch(loop, (MUL, 0.1))


@scene
def attention_math__unnamed(loop, n, hit):
    safe = [(aten("isneginf_kernel_impl"), 1)] * hit
    launch(loop, (BF16_GEMM, 2), (SOFTMAX, 4), *safe, (BF16_GEMM, 2), (MUL, 0.1))


@scene
def growing_cache(loop, n, hit):
    with loop.range("generate" if hit else "classify"):
        launch(loop, (CAT, 5), (FLASH, 5))


# A launch too small to fill the GPU

by_grid("attention_few_blocks", FLASH)
by_grid("scan_few_blocks", "void at::native::tensor_kernel_scan_outer_dim<float, std::plus>(T)")
by_grid("batch_norm_few_blocks", "void at::native::batch_norm_backward_kernel<float>(T)")
by_grid("few_blocks", "my_reduction")


@scene
def few_blocks__not_beside_others(loop, n, hit):
    products(loop)
    loop._enqueue(loop.trace.kernel, COMPUTE if hit else 8, 9 * MS, name="my_reduction", grid=8)
    loop.sync()


@scene
def optimizer_by_tensor(loop, n, hit):
    with loop.range("Optimizer.step#AdamW.step"):
        launch(loop, *[(MUL if hit else FUSED_ADAM, 0.003)] * 220)
    products(loop, 1)


@scene
def recurrent_cells(loop, n, hit):
    cell = "void at::native::kernel::lstm_cell_forward<float, float, int, 1>(T)"
    launch(loop, *[(BF16_GEMM, 0.004), (cell if hit else MUL, 0.003)] * 30)
