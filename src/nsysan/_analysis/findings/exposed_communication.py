"""A collective runs, and no kernel beside it."""

import re

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup

_FASTER = "NCCL_DEBUG=INFO says whether it goes over NVLink, InfiniBand or mere sockets."
# By the costliest collective's name and the program's traits. The first that fits decides.
_REMEDIES = (
    (
        "send|recv|all_?to_?all|dispatch|combine",
        (),
        Remedy(
            "Split the work, so that one part computes while another is sent",
            "The next layer needs what is sent, so no setting hides it. A pipeline takes more "
            f"micro-batches; an all-to-all takes chunks, or fewer ranks. {_FASTER}",
        ),
    ),
    (
        "gather|scatter",
        ("pytorch", "training"),
        Remedy(
            "Fetch the shards earlier, or shard less",
            "With FSDP, wrap each block by itself and prefetch (`forward_prefetch=True`). If "
            "memory allows, keep the weights until the backward pass "
            "(`reshard_after_forward=False`), shard within a host only, or give each rank a "
            "larger batch.",
        ),
    ),
    (
        "reduce|generic",
        ("pytorch", "training"),
        Remedy(
            "Send less for each sample",
            "If these are gradients, give each rank a larger batch, accumulate under `no_sync()`, "
            "or send 16 bits with DDP's `bf16_compress_hook`, which rounds them. The last bucket "
            "is never hidden: a smaller `bucket_cap_mb` shortens it. Tensor parallelism's cannot "
            f"be hidden at all: keep that within a host. {_FASTER}",
        ),
    ),
    (
        "",
        ("training",),
        Remedy(
            "Communicate less often",
            f"Give each rank more work between two collectives, such as a larger batch. {_FASTER}",
        ),
    ),
    (
        "",
        (),
        Remedy(
            "Spread the work over fewer GPUs",
            "No setting hides a collective whose result the next kernel needs. If the work fits on "
            f"fewer GPUs, run several copies of it side by side. {_FASTER}",
        ),
    ),
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    name, traits = setup.collective or "", setup.program.traits
    fitting = (r for p, only, r in _REMEDIES if re.search(p, name, re.I) and traits >= set(only))
    return Wording(
        at_site("Communication with no compute beside it", evidence),
        [next(fitting)],
        evidence=[
            "Collectives run while no other kernel does" + f", most of all {name}" * bool(name)
        ],
    )


KIND = FindingKind(
    Owner.EXPOSED_COMMUNICATION,
    "Exposed communication",
    _describe,
    last=Remedy(
        "Rule out a straggler",
        "A collective also runs while it waits for the slowest rank. `nsysan ranks` finds it.",
    ),
)
