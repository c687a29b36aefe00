"""Every kind of finding."""

from nsysan._analysis.findings import (
    allocator_churn,
    blocking_d2h_copy,
    blocking_h2d_copy,
    blocking_io,
    compiling,
    exposed_communication,
    host_bound,
    host_sync,
    input_pipeline,
    launch_blocking,
    launch_bound,
    unoverlapped_copy,
    waiting_on_peer,
)

# The easiest to fix first.
KINDS = (
    launch_blocking.KIND,
    input_pipeline.KIND,
    blocking_h2d_copy.KIND,
    allocator_churn.KIND,
    host_sync.KIND,
    unoverlapped_copy.KIND,
    blocking_d2h_copy.KIND,
    blocking_io.KIND,
    compiling.KIND,
    host_bound.KIND,
    launch_bound.KIND,
    waiting_on_peer.KIND,
    exposed_communication.KIND,
)
KIND_BY_ID = {kind.id: kind for kind in KINDS}
