"""Have torch.compile replay the model's forward and backward passes as CUDA graphs."""

from nsysan._analysis.fixes import compile
from nsysan._analysis.fixes.fix import NO_GPU, Fix
from nsysan._analysis.fixes.routes import Callee, Edits, Flag, Keywords, Option
from nsysan._model.events import Notice

_OWN = "mode", "options", "backend", "dynamic"
_MODE = Keywords(Callee.COMPILE, {"mode": "reduce-overhead"}, unless_given=_OWN)
FIX = Fix(
    id="model_graphs",
    title="Replay only the model as graphs",
    label="CUDA graphs of the model",
    numerics=compile.FIX.numerics,
    routes=(
        Flag(
            ("--compile-mode", "--torchcompile-mode", "--torch-compile-mode"),
            words=dict.fromkeys(("None", "default"), "reduce-overhead"),
            also=(compile.FLAG,),
        ),
        Option(("transformers",), {"torch_compile": True, "torch_compile_mode": "reduce-overhead"}),
        Edits("", (_MODE,), ("pytorch", "compiled")),
        *compile.insertions(
            '{model}.compile(mode="reduce-overhead")',
            "That leaves the rest of the step as it is, so it gains less, and can lose where "
            "shapes vary. Measure it: nsysan does not predict it.",
            ("pytorch", "eager"),
        ),
    ),
    hazards=(compile.REPLICAS,),
    obstacles=(NO_GPU, compile.GENERATES),
    wanted=lambda job: (
        "cuda_graph" not in job.kept and (job.blind or job.has_gaps or "cuda_graph" in job.named)
    ),
    includes="compile",
    slow_start=True,
    changes_graphs=True,
    warning=lambda _: Notice(
        "graph_outputs",
        "A CUDA graph overwrites the model's outputs at its next call. Clone those that you keep.",
    ),
)
