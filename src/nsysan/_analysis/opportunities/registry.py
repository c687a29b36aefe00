"""Every kind of opportunity."""

from nsysan._analysis.opportunities import (
    channels_last,
    compile,
    fused_attention,
    fused_optimizer,
    mixed_precision,
    tf32,
)

# In the order to try them: each builds on those before it.
OPPORTUNITIES = (
    tf32.KIND,
    mixed_precision.KIND,
    channels_last.KIND,
    fused_attention.KIND,
    fused_optimizer.KIND,
    compile.KIND,
)
OPPORTUNITY_BY_ID = {kind.id: kind for kind in OPPORTUNITIES}
