"""A library that searches or compiles again."""

import numpy as np

from nsysan._analysis.traps.signs import MS, NEVER, Signs, holding, longer
from nsysan._analysis.traps.trap import KERNELS, Trap
from nsysan._base.intervals import Intervals, join, union

_COMPILING = ("compiling",)
_LOADS = "(Module|Library)Load|Link"
_CONVOLUTION = r"^aten::(cudnn_convolution|miopen_\w*convolution|convolution_backward)"
_CONVOLVES = r"[fdw](prop|grad)|convolve|cudnn|winograd|igemm|[Cc]onv(\dd|_|olution)|[Tt]oN[hc]"
_CUDNN_ATTENTION = r"cudnn.*(sdpa|flash|fmha)|compute_dot_do_o"
_FFT = r"_fft|fft_|[bB]luestein|chirp_signal|scale_conjugate"
_FEW_SHAPES = "Pad or bucket the inputs to a few shapes"
_ONLY_AT_FIRST = " If it happens only at the start, capture later."


def _bursts(t: Signs, marks: Intervals, least: int, near: int) -> Intervals:
    """Runs of marks, at most `near` operations apart, and the idle time on either side."""
    if len(marks) < least:
        return NEVER
    at = t.position(marks.end)
    first = np.flatnonzero(np.append(True, np.diff(at) > near))
    last = np.append(first[1:], len(at)) - 1
    first, last = first[keep := last - first + 1 >= least], last[keep]
    before = at[first] - (at[last] - at[first]) // (last - first) - 1
    start = np.where(before < 0, t.span[0], t.ops.end.take(before, mode="clip"))
    return union(start, np.maximum(t.ops.start.take(at[last], mode="clip"), marks.end[last]))


def _just_before(t: Signs, stalls: Intervals, time: Intervals, near: int) -> Intervals:
    """Those that lie in that time, or at most `near` operations before it."""
    if not (stalls and time):
        return NEVER
    following = np.append(time.start, t.span[1])[np.searchsorted(time.end, stalls.end, "right")]
    is_near = t.position(following) - t.position(stalls.end) <= near
    return stalls[is_near & (stalls.end < time.end[-1])]


def _cudnn_searches(t: Signs) -> Intervals:
    """Each candidate is timed with an event, in a workspace that is allocated for the search.

    Some are compiled first, which takes longer than to time them all.
    """
    if not (timed := t.calls("EventSynchronize")):
        return NEVER
    trials = _bursts(t, holding(t.syncs_after(_CONVOLVES), timed), 3, 12)
    unnamed = holding(trials, t.calls("MemGetInfo|Malloc|Free")) if trials else NEVER
    compiles = _just_before(t, holding(t.stalls, t.calls(_LOADS)), unnamed, 4)
    return t.again(join(holding(t.ranges(_CONVOLUTION), timed, 2), unnamed, compiles))


def _triton_searches(t: Signs) -> Intervals:
    """Triton's benchmark clears the cache, by filling a buffer of integers, before each trial."""
    named = t.ranges(r"CachingAutotuner\.(benchmark|coordinate)|[bB]enchmarker\.benchmark")
    trials = holding(_bursts(t, t.kernels("FillFunctor<(int|signed char)>"), 10, 4), t.syncs)
    timed = trials and len(t.calls("EventRecord")) >= 10 * len(trials)
    return join(named, t.again(trials)) if timed else named


def _operator_searches(t: Signs) -> Intervals:
    timed = t.calls("EventSynchronize")
    return t.again(holding(t.ranges("^aten::"), timed, 3)) if timed else NEVER


def _builds(t: Signs, operator: str, kernel: str, calls: str = _LOADS) -> Intervals:
    if not (loads := t.calls(calls)):
        return NEVER
    # A copy and a memset may come between the stall and its kernel.
    stalls = _just_before(t, holding(t.stalls, loads), t.kernels(kernel), 2)
    return t.again(join(stalls, holding(t.ranges(operator), loads)))


def _reloads(t: Signs) -> Intervals:
    """Loading a kernel at its first use is warm-up. Loading one that has run is compiling."""
    if not (stalls := (loads := t.calls(_LOADS)) and t.again(holding(t.stalls, loads))):
        return NEVER
    first = np.full(len(t.events.strings), len(t.ops))
    np.minimum.at(first, t.ops.name, np.arange(len(t.ops)))
    ending = t.position(stalls.end).clip(max=len(t.ops) - 1)
    return t.again(stalls[first[t.ops.name[ending]] < ending])


def _recaptures(t: Signs) -> Intervals:
    captures = t.calls("StreamBeginCapture|GraphInstantiate")
    return t.again(holding(t.stalls, captures)) if captures else NEVER


TRAPS = (
    Trap(
        "triton_autotune",
        "Triton times a kernel's configurations again for each new value of its autotune key",
        "Autotune for fewer shapes",
        "Take sizes that vary, such as the sequence length, out of the `key` of `triton.autotune`, "
        f"or round them up to a power of two. In a library's kernel: {_FEW_SHAPES.lower()}."
        + _ONLY_AT_FIRST,
        (*_COMPILING, KERNELS),
        _triton_searches,
        frames=r"triton/runtime/autotuner\.py:(_bench|benchmark)|:benchmark_all_configs$",
        owns=True,
    ),
    Trap(
        "dynamo_recompiles",
        "torch.compile compiles anew for each new shape or Python value",
        "Stop recompiling",
        f"{_FEW_SHAPES}, or compile with `dynamic=True`. Pass a number that changes as a tensor. "
        f"TORCH_LOGS=recompiles says what changed.{_ONLY_AT_FIRST}",
        _COMPILING,
        lambda t: t.ranges(
            r"(?i)(compile|codegen|code_gen).*\(dynamo_timed\)|^entire_frame_compile"
        ),
        # compile_fx.py also holds the wrappers that run what it has compiled.
        frames=r"^torch/_dynamo/convert_frame|^torch/_inductor/compile_fx.*:.*compile",
        owns=True,
        fix="remove_host_work",
    ),
    Trap(
        "xla_recompiles",
        "XLA compiles anew for each new shape or static argument",
        "Stop recompiling",
        f"{_FEW_SHAPES}, and make the jitted function once, outside the loop. In JAX, "
        f"JAX_LOG_COMPILES=1 says what is compiled.{_ONLY_AT_FIRST}",
        _COMPILING,
        lambda t: t.ranges("^XlaCompile"),
        frames="^jax/_src/compiler",
        owns=True,
        fix="remove_host_work",
    ),
    Trap(
        "triton_recompiles",
        "Triton compiles a kernel anew for each new value of a `tl.constexpr` argument",
        "Stop recompiling",
        "Pass sizes that vary as plain arguments, and list them in `do_not_specialize`. Round "
        f"block sizes up to a power of two.{_ONLY_AT_FIRST}",
        _COMPILING,
        frames=r"^triton/compiler/compiler\.py:compile$",
        owns=True,
        fix="remove_host_work",
        general=True,  # the two above call it too
    ),
    Trap(
        "cudnn_benchmark_search",
        "With `cudnn.benchmark` on, cuDNN times its algorithms again for each new input shape",
        "Stop cuDNN's search",
        f"Set `torch.backends.cudnn.benchmark = False`. Or keep it, and {_FEW_SHAPES.lower()}. On "
        "ROCm, set MIOPEN_FIND_MODE=FAST; in ONNX Runtime, `cudnn_conv_algo_search` to HEURISTIC.",
        (*_COMPILING, KERNELS),
        _cudnn_searches,
        owns=True,
    ),
    Trap(
        "cudnn_attention_builds",
        "cuDNN compiles its attention kernel anew for each new shape",
        "Turn cuDNN's attention off",
        "Call `torch.backends.cuda.enable_cudnn_sdp(False)` at the start: flash attention takes "
        f"any length without compiling. Or {_FEW_SHAPES.lower()}; in generation, use a static "
        "cache.",
        _COMPILING,
        lambda t: _builds(t, r"^aten::_(scaled_dot_product_)?cudnn_attention", _CUDNN_ATTENTION),
        owns=True,
    ),
    Trap(
        "cufft_plans",
        "cuFFT makes a new plan for each new size",
        "Transform a few sizes only",
        "Pad the signals and the batch to a few sizes. If there are few already, keep their plans: "
        "in PyTorch, raise `torch.backends.cuda.cufft_plan_cache.max_size`.",
        _COMPILING,
        lambda t: _builds(t, "^aten::_fft_", _FFT, f"{_LOADS}|MemGetInfo"),
        owns=True,
    ),
    Trap(
        "graph_recapture",
        "A CUDA graph is recorded again and again, as happens for each new input shape",
        "Record fewer graphs",
        f'{_FEW_SHAPES}, and keep each graph once it is made. Under `mode="reduce-overhead"`, '
        "`torch._inductor.config.triton.cudagraph_skip_dynamic_graphs = True` leaves varying "
        "shapes ungraphed.",
        _COMPILING,
        _recaptures,
        only=("pytorch",),
        owns=True,
    ),
    Trap(
        "convolution_plans",
        "cuDNN builds a plan for each new shape of a convolution",
        "Give the convolutions fewer shapes",
        f"{_FEW_SHAPES}: each shape is planned once.",
        ("host_bound",),
        lambda t: t.again(longer(t.ranges(_CONVOLUTION), 3 * MS)),
        general=True,
    ),
    Trap(
        "operator_search",
        "An operator times several kernels before it runs one, and does so again for each new "
        "shape",
        "Search less often",
        f"{_FEW_SHAPES}, or turn the library's autotuning off. For TunableOp, tune once and then "
        "set PYTORCH_TUNABLEOP_TUNING=0.",
        (*_COMPILING, KERNELS),
        _operator_searches,
        owns=True,
        general=True,
    ),
    Trap(
        "kernels_rebuilt",
        "Kernels that have run already are compiled and loaded again, as for a new shape or "
        "constant",
        "Stop recompiling",
        f"{_FEW_SHAPES}. Build each kernel once, outside the loop, and pass what varies as a plain "
        "argument (in Triton, not as `tl.constexpr`). Keep it out of an autotune key too.",
        _COMPILING,
        _reloads,
        owns=True,
        general=True,
    ),
)
