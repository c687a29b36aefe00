"""The host's work in a step takes longer than the GPU's."""

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site
from nsysan._analysis.ledger.evidence import Evidence
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._analysis.replay.chain import Spent
from nsysan._analysis.replay.fix import Fix, Proposal, remove
from nsysan._model.causes import Cause
from nsysan._model.events import Wait
from nsysan._model.names import CPU_OPERATOR
from nsysan._results.diagnosis import Advice

_PROPOSAL = Proposal(
    "Take the host's work out of the loop",
    "Move the host's work out of the loop: do it less often, or in another process.",
    "if step % 100 == 0:\n    pool.submit(log_metrics, metrics)  # a ProcessPoolExecutor",
)


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    advice = advise_on_host_work(evidence, setup) or [REMOVE_HOST_WORK.advice(setup)]
    return Wording(at_site("Host work that outlasts the GPU's", evidence), advice)


def advise_on_host_work(evidence: Evidence, setup: JobSetup) -> list[Advice]:
    work = [h for h in evidence.host if h.cause not in (Cause.LAUNCH_OVERHEAD, Cause.SYNC_LATENCY)]
    if not work:
        return []
    _, text, code = _PROPOSAL
    if evidence.collecting_ns >= 0.5 * work[0].ns:
        text = "Collect garbage rarely."
        code = "gc.freeze(); gc.disable()  # before the loop; gc.collect() every 1000 steps"
    elif work[0].wait == Wait.GIL:
        text, code = "Another thread holds the GIL. Move its work to a process.", None
    elif CPU_OPERATOR.match(work[0].call or ""):
        text = "The time goes to operators that run on the CPU. Move them to the GPU, or run fewer."
        code = "model = torch.compile(model)\noptimizer = torch.optim.AdamW(..., fused=True)"
    elif work[0].cause == Cause.HOST_SLEEP:
        text, code = "Remove the sleep, or whatever polls, from the loop.", None
    return [Advice(REMOVE_HOST_WORK.id, text, code)]


REMOVE_HOST_WORK = Fix(
    "remove_host_work",
    "Remove host work",
    lambda _: _PROPOSAL,
    lambda chain, _: remove(chain, Spent.WORK),
    order=51,
    moot="the host does nothing but dispatch, load and copy",
    assumes="Every stretch of host work of a millisecond or more goes; syncs stay.",
)
KIND = FindingKind(
    Owner.HOST_BOUND,
    "Host-bound",
    _describe,
    REMOVE_HOST_WORK,
    follows_drain=False,
    like_lost_work=True,
)
