"""A model that is never trained need not keep what a backward pass would."""

from nsysan._analysis.fixes.fix import TRAINS, Fix, Obstacle
from nsysan._analysis.fixes.routes import Edits, Enclose

FIX = Fix(
    id="no_grad",
    title="Run the model without gradients",
    label="no gradients",
    # The tensors of inference_mode would refuse a later change in place.
    routes=(Edits("", (Enclose("torch.no_grad()", casts=False),)),),
    obstacles=(TRAINS, Obstacle(lambda facts: not facts.keeps_graph, "They are off already.")),
    wanted=lambda job: job.facts.keeps_graph and not job.facts.trains,
    changes_graphs=True,
)
