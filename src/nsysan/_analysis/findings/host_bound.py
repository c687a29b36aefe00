"""The host's work in a step takes longer than the GPU's."""

from dataclasses import replace

from nsysan._analysis.findings.kind import FindingKind, Wording, at_site, in_function
from nsysan._analysis.findings.launch_bound import for_generation
from nsysan._analysis.fixes import remove_host_work
from nsysan._analysis.fixes.fix import Remedy
from nsysan._analysis.ledger.evidence import Evidence, HostTime
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.ledger.python import Function, called, is_model_function, what_inside
from nsysan._analysis.ledger.setup import JobSetup
from nsysan._model.causes import Cause
from nsysan._model.events import Wait
from nsysan._model.names import CPU_OPERATOR, MODEL_RANGE, OPTIMIZER_RANGE

_COLLECT = """\
gc.freeze()  # before the loop
gc.disable()  # and call gc.collect() every 1000 steps, or cycles pile up"""


def _describe(evidence: Evidence, setup: JobSetup) -> Wording:
    subject = "Host work that outlasts the GPU's"
    if evidence.host and evidence.host[0].cause == Cause.HOST_WAIT:
        subject = (
            "Waiting for the GIL" if evidence.host[0].wait == Wait.GIL else "A wait on the host"
        )
    return Wording(
        at_site(subject, evidence), advise_on_host_work(evidence, setup), in_function(evidence)
    )


def advise_on_host_work(evidence: Evidence, setup: JobSetup) -> list[Remedy]:
    work = [h for h in evidence.host if h.cause not in (Cause.LAUNCH_OVERHEAD, Cause.SYNC_LATENCY)]
    if not work:
        return []
    top, spent = work[0], evidence.functions[0] if evidence.functions else None
    if top.cause == Cause.HOST_WAIT and top.wait != Wait.GIL:
        return [advise_on_wait(top, setup)]
    what = f"{called(spent.frame)} at {spent.frame.location}" if spent else "the host's work"
    how = "Do it less often, in another process, or with whole-array operations."
    if evidence.collecting_ns >= 0.5 * top.ns:
        remedy = Remedy("Collect garbage rarely", code=_COLLECT)
    elif top.wait == Wait.GIL:
        holder = f"It is held by {evidence.gil_holder}. " if evidence.gil_holder else ""
        remedy = Remedy(
            "Free the GIL", f"{holder}Give the other thread less to do, or use a process."
        )
    elif top.cause == Cause.HOST_SLEEP:
        remedy = Remedy("Remove the sleep", "Something in the loop sleeps or polls.")
    elif top.cpu_operator:
        detail = f"{top.call} launches no kernel. Give it tensors on the GPU, or call it less."
        remedy = Remedy("Move the operator off the CPU", detail)
    elif setup.program.generates and (not spent or spent.in_model):
        return for_generation(setup)
    elif CPU_OPERATOR.match(top.call or ""):
        detail = "The time goes to dispatching them, which `model.compile()` or a CUDA graph cuts."
        return [Remedy("Call fewer operators", detail)]
    elif spent.in_model if spent else top.in_autograd or MODEL_RANGE.search(top.range or ""):
        return [_in_model(top, spent, setup)]
    elif spent and spent.callee and spent.frame.function == "<module>":
        inside = f" Inside it: {what_inside(spent)}." * bool(what_inside(spent))
        detail = f"It is called at {spent.frame.location}.{inside} Call it less often, or on less."
        remedy = Remedy(f"Spend less time in {called(spent.callee)}", detail)
    elif spent and spent.frame.function != "<module>":
        remedy = Remedy(
            f"Take {called(spent.frame)} out of the loop", f"It is at {spent.frame.location}. {how}"
        )
    elif spent:
        remedy = Remedy(remove_host_work.FIX.title, f"Start with {what}. {how}")
    else:
        find = "A recording with Python samples, as `nsysan profile` makes, names the function."
        unseen = setup.program.framework and not evidence.has_stacks
        remedy = Remedy(remove_host_work.FIX.title, find if unseen else "")
    return [replace(remedy, fix=remove_host_work.FIX, assumes="all of that work goes")]


def _in_model(top: HostTime, spent: Function | None, setup: JobSetup) -> Remedy:
    """That work cannot go, so nothing is predicted."""
    how = "Give each call more work, with a larger batch."
    updates = spent.callee and spent.callee.file.startswith("torch/optim/") if spent else None
    if updates or (not spent and OPTIMIZER_RANGE.search(top.range or "")):
        how = "An optimizer with `fused=True` and few parameter groups runs the least Python."
    elif setup.program.traits >= {"pytorch", "eager"}:
        how += " Or compile the model, which then runs less Python."
    if spent is None:
        where = f'"{top.range}"' if top.range else "the backward pass"
        seen = "Python samples, as `nsysan profile` takes them, say what it does there."
        return Remedy(f"Cut the host's time in {where}", f"{how} {seen}")
    if spent.frame.own and not (spent.callee or is_model_function(spent.frame)):
        detail = (
            f"It runs inside the model, at {spent.frame.location}. What does not depend on the "
            "input can be computed once; write the rest as operations on whole tensors."
        )
        return Remedy(f"Speed up {called(spent.frame)}", detail)
    inside = f"Inside it: {what_inside(spent)}. " * bool(what_inside(spent))
    return Remedy(f"Cut the host's time in {called(spent.callee or spent.frame)}", inside + how)


def advise_on_wait(wait: HostTime, setup: JobSetup) -> Remedy:
    """Nothing is predicted: the trace does not show the other side."""
    where = f' in "{wait.range}"' if wait.range else ""
    if setup.program.training:
        detail = (
            f"The loop waits{where} for a thread, a process or a pipe. Let that run further ahead."
        )
        return Remedy("Speed up what the loop waits for", detail)
    detail = (
        f"The loop waits{where} for something outside it. If that is requests, the GPU is idle for "
        "want of work: send more at once. Otherwise speed up the other side."
    )
    return Remedy("Look at what the loop waits for", detail)


KIND = FindingKind(
    Owner.HOST_BOUND,
    "Host-bound",
    _describe,
    follows_drain=False,
)
