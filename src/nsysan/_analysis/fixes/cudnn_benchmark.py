"""Let cuDNN time its algorithms for each shape once, rather than guess."""

from nsysan._analysis.fixes.fix import NO_GPU, Fix, Obstacle
from nsysan._analysis.fixes.routes import Edits, Flag, Insert

_ON = Insert("torch.backends.cudnn.benchmark = True")
FIX = Fix(
    id="cudnn_benchmark",
    title="Let cuDNN choose by timing",
    label="cudnn.benchmark",
    numerics="Only rounding changes, but it may differ from run to run.",
    routes=(Flag(("--cudnn-benchmark",)), Edits("Set this once, at the start.", (_ON,))),
    obstacles=(
        NO_GPU,
        Obstacle(lambda f: "cudnn.benchmark" in f.settings, "It is on already."),
        Obstacle(lambda f: "deterministic" in f.settings, "The program asks for determinism."),
        Obstacle(lambda f: not any(m.convolves for m in f.models), "No model has a convolution."),
        Obstacle(
            lambda f: any(m.convolves and not m.fixed_shapes for m in f.models),
            "The shapes of the inputs vary, and each new one would be timed anew.",
        ),
    ),
    relieves="kernels",
)
