"""A debugging mode that was left on. CUDA_LAUNCH_BLOCKING is a finding of its own."""

from nsysan._analysis.traps.signs import NEVER, Signs, holding, lacking
from nsysan._analysis.traps.trap import AMONG_RANKS, KERNELS, ON_HOST, Trap
from nsysan._base.intervals import Intervals, join

_ORDERED = "indexing_backward_kernel|RadixSort|wgrad_alg1|dgrad2d_alg1"
_VARIES = "Rounding then differs from run to run."
_MANY = 10  # in a step


def _checks_gradients(t: Signs) -> Intervals:
    """The engine itself, not a node, asks whether any value of each gradient is NaN."""
    checks = t.ranges("^aten::_is_any_true")
    nodes = holding(t.ranges("^autograd::engine"), checks) if checks else NEVER
    unnamed = t.syncs_after("or_kernel_cuda", by_autograd=True)
    return join(t.each_step(holding(t.syncs, nodes), 3), t.each_step(unnamed, 3))


def _checks_layers(t: Signs) -> Intervals:
    named = t.ranges("^aten::is(nan|inf|finite)$") if t.syncs else NEVER
    checks = t.syncs_after("(or|and)_kernel_cuda") if named else NEVER
    return t.each_step(checks, _MANY)


def _fills_new_memory(t: Signs) -> Intervals:
    """Only deterministic mode does, which then accounts for its slower kernels too."""
    if not len(t.named_ranges("^aten::fill_$")):
        return NEVER
    fills = t.launched_in(t.ranges("^aten::empty(_strided|_like)?$"), "FillFunctor")
    return join(fills, t.kernels(_ORDERED)) if fills else NEVER


def _checks_collectives(t: Signs) -> Intervals:
    """Before each NCCL collective, the ranks compare its shapes over gloo."""
    if not t.communicates:
        return NEVER
    compared = t.each_step(t.ranges("^gloo:all_gather", on_any_thread=True), 2)
    met = t.ranges("^gloo:(send|recv)|monitored_barrier", on_any_thread=True)
    return join(compared, met) if compared and met else NEVER


def _waits_everywhere(t: Signs) -> Intervals:
    waits = t.each_step(t.calls("(Device|Ctx|Event)Synchronize"), _MANY)
    # Calls in a row, with no work between them, are one wait.
    waits = waits[1:][t.position(waits.end[1:]) > t.position(waits.end[:-1])]
    own = t.ranges("^aten::|rate_limiter$") if waits else NEVER  # an operator's, or FSDP's
    return t.each_step(lacking(waits, own), _MANY) if t.steps else NEVER


TRAPS = (
    Trap(
        "anomaly_detection",
        "Autograd's anomaly detection is on: it keeps a traceback for each operation, and waits "
        "for the GPU to check each gradient for NaN",
        "Turn anomaly detection off",
        "Remove `torch.autograd.set_detect_anomaly(True)` or `detect_anomaly()`; in Lightning, the "
        "Trainer's `detect_anomaly=True`. Results stay the same.",
        ON_HOST,
        _checks_gradients,
        frames=r"^torch/fx/traceback\.py:format_stack$",
        slows_launches=True,
    ),
    Trap(
        "overflow_debugging",
        "transformers' overflow debugging reads the least and greatest value of every tensor",
        "Turn overflow debugging off",
        'Remove `debug="underflow_overflow"` from TrainingArguments, or DebugUnderflowOverflow.',
        ON_HOST,
        lambda t: t.syncs_via("transformers/debug_utils"),
        frames=r"^transformers/debug_utils\.py",
        slows_launches=True,
    ),
    Trap(
        "gradient_watching",
        "A logger makes histograms of the weights or gradients, and waits for the GPU for each",
        "Watch the model less often",
        "Remove `wandb.watch` or `add_histogram`, or call for them every thousand steps "
        "(`log_freq`).",
        (*ON_HOST, "blocking_d2h_copy"),
        lambda t: t.syncs_via(r"wandb/.*wandb_torch"),
        frames=r"^wandb/.*wandb_torch\.py|tensorboard\w*/writer\.py:add_histogram",
    ),
    Trap(
        "jax_debug_nans",
        "JAX checks each result for NaN, and waits for the GPU to do so",
        "Turn JAX's checks off",
        "Unset `jax_debug_nans` and `jax_debug_infs`, in the code and in the environment.",
        ON_HOST,
        frames=r"^jax/_src/.*:_?(check_special|nan_check_posthook)",
    ),
    Trap(
        "distributed_debug",
        "TORCH_DISTRIBUTED_DEBUG=DETAIL makes the ranks meet on the CPU before each collective",
        "Unset TORCH_DISTRIBUTED_DEBUG",
        "It is meant for finding collectives that do not match.",
        (*AMONG_RANKS, *ON_HOST),
        _checks_collectives,
    ),
    Trap(
        "dispatch_mode",
        "A dispatch mode, such as FlopCounterMode, runs Python for every operator",
        "Leave the mode before the loop",
        "Count or trace one step only.",
        ON_HOST,
        lambda t: t.each_step(t.ranges("^PythonDispatchMode$"), _MANY),
        frames=r"^torch/utils/flop_counter\.py:__torch_dispatch__",
    ),
    Trap(
        "deterministic_mode",
        "what `torch.use_deterministic_algorithms` adds: fills of new memory, and slower kernels",
        "Turn deterministic mode off, or its fills",
        "Remove `torch.use_deterministic_algorithms(True)`, unless runs must repeat bit for bit. "
        "If they must, set `torch.utils.deterministic.fill_uninitialized_memory = False`.",
        (KERNELS,),
        _fills_new_memory,
        numerics=_VARIES,
    ),
    Trap(
        "deterministic_kernels",
        "kernels that deterministic mode chooses in place of faster ones",
        "Turn deterministic mode off",
        "Remove `torch.use_deterministic_algorithms(True)` and `cudnn.deterministic = True`, "
        "unless runs must repeat bit for bit.",
        (KERNELS,),
        lambda t: t.kernels(f"{_ORDERED}|FillFunctor"),
        only=("deterministic",),
        numerics=_VARIES,
    ),
    Trap(
        "nan_check_kernels",
        "checks for NaN that a debugging mode adds",
        "Turn the checks off",
        "Unset TORCH_NCCL_NAN_CHECK; in TensorFlow, remove `enable_check_numerics()`.",
        (KERNELS,),
        lambda t: t.kernels("checkForNaN|CheckNumerics"),
    ),
    Trap(
        "nan_checks",
        "Many tensors in each step are checked for NaN, and each check waits for the GPU",
        "Check once a step, or less",
        "Remove the debugging hooks or asserts, or gather their flags on the GPU and read one. "
        "`torch._assert_async` checks without waiting.",
        ("host_sync",),
        _checks_layers,
        fix="remove_sync",
        general=True,
    ),
    Trap(
        "timers",
        "The program waits for the GPU many times in each step, as timers and debugging modes do",
        "Turn the timers off",
        "Look for `synchronize()` in hooks or around layers, and for options such as DeepSpeed's "
        "`wall_clock_breakdown`. CUDA events that are read after the loop do not wait.",
        ("host_sync",),
        _waits_everywhere,
        fix="remove_sync",
        general=True,
    ),
)
