"""cuDNN's attention builds a kernel for each new shape, which can take longer than a step."""

from nsysan._analysis.fixes.fix import NO_GPU, Fix, Obstacle
from nsysan._analysis.fixes.routes import Edits, Insert

FIX = Fix(
    id="no_cudnn_attention",
    title="Leave attention to other kernels than cuDNN's",
    label="no cuDNN attention",
    numerics="Only rounding changes, but dropout draws other numbers.",
    routes=(Edits("Set this once.", (Insert("torch.backends.cuda.enable_cudnn_sdp(False)"),)),),
    obstacles=(
        NO_GPU,
        Obstacle(lambda facts: "cudnn.attention" not in facts.settings, "It is off already."),
    ),
    wanted=lambda job: job.facts.generates,
)
