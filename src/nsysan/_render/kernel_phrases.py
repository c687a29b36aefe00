"""What the terminal, Markdown and the page say of kernels and opportunities."""

import re
import shlex
from dataclasses import replace
from itertools import accumulate
from operator import mul

from nsysan._base.units import duration, figure, percent
from nsysan._model.kernels import KIND_WORDS
from nsysan._model.thresholds import WORTHWHILE
from nsysan._render import phrases
from nsysan._results.advice import Opportunity
from nsysan._results.diagnosis import Diagnosis
from nsysan._results.measures import Compute, Kernel, describe_kinds, describe_tensor_cores, shares

_KINDS = 4
_TRIFLE = 0.005  # of compute


def compute_line(result: Diagnosis) -> str:
    compute = result.compute
    if [kind for kind, _ in shares(compute, "kind")] == ["graph"]:
        return "All in CUDA graphs, whose kernels only --nsys-arg=--cuda-graph-trace=node records."
    line = f"{describe_kinds(compute, _KINDS)}. {describe_tensor_cores(compute)}"
    if result.verdict == "healthy" and result.opportunities:  # whose share is in the headline
        top = max(result.opportunities, key=lambda o: o.compute_speedup.expected or 1 + o.share)
        line += f" {among_kinds(top, compute)}"
    return line.strip()


def among_kinds(opportunity: Opportunity, compute: list[Compute]) -> str:
    """Where its share lies among the kinds of kernel. Nothing, if it is just one of them."""
    whole = dict(shares(compute, "kind"))
    parts = sorted(opportunity.kinds.items(), key=lambda each: -each[1])
    parts = [(kind, share) for kind, share in parts if share >= _TRIFLE]
    if not parts or percent(whole.get(parts[0][0], 0)) == percent(opportunity.share):
        return ""
    said = f"The {percent(opportunity.share)} in {opportunity.subject}"
    if len(parts) == 1:
        return f"{said} is counted under {KIND_WORDS[parts[0][0]]}."
    named = [f"{percent(share)} under {KIND_WORDS[kind]}" for kind, share in parts[:_KINDS]]
    rest = sum(share for _, share in parts[_KINDS:])
    return f"{said} is {' + '.join(named + [f'{percent(rest)} elsewhere'] * bool(rest))}."


def kind_rows(compute: list[Compute], steps: int | None) -> list[tuple[float, list[str]]]:
    """Each kind's share, with its name, time, share, launches and precisions in words."""
    rows = []
    for kind, share in shares(compute, "kind"):
        own = [row for row in compute if row.kind == kind]
        total = sum(row.total_ns for row in own)
        types = [
            f"{percent(row.total_ns / total)} " * (row.total_ns < 0.95 * total) + precision(row)
            for row in own
            if row.precision and row.total_ns >= 0.05 * total
        ]
        cells = [duration(total / (steps or 1)), percent(share)]
        cells += [launches(sum(row.count for row in own), steps), ", ".join(types)]
        rows.append((share, [KIND_WORDS[kind], *cells]))
    return rows


def precision(of: Compute | Kernel) -> str:
    return (of.precision or phrases.UNKNOWN) + "*" * bool(of.tensor_cores)


def launches(count: int, steps: int | None) -> str:
    each = count / (steps or 1)
    return f"{each:,.0f}" if each >= 0.95 else figure(each)


def alike_together(kernels: list[Kernel]) -> list[Kernel]:
    """One row for kernels that differ only in what their short names leave out."""
    rows: dict[tuple[str, str, str], Kernel] = {}
    for kernel in kernels:
        key = kernel.short_name, kernel.kind, precision(kernel)
        if seen := rows.get(key):
            count, ns = seen.count + kernel.count, seen.total_ns + kernel.total_ns
            rows[key] = replace(seen, count=count, total_ns=ns)
        else:
            rows[key] = kernel
    return sorted(rows.values(), key=lambda kernel: -kernel.total_ns)


def ncu_command(kernel: Kernel) -> str:
    """Only letters and digits of the name enter it."""
    pattern = ".*".join(re.findall(r"\w+", kernel.short_name[:200], re.ASCII))
    options = ["--set", "full", "-c", "3", "--kernel-name-base", "demangled"]
    return shlex.join(["ncu", *options, "-k", f"regex:{pattern}", "YOUR_COMMAND"])


def gain(opportunity: Opportunity) -> str:
    """As in "kernels ... as fast". Of some, only a bound is known."""
    times = opportunity.compute_speedup
    if times.expected is None:
        return f"at most {times.high:.2f}×" if times.high else "perhaps many times"
    return f"{times.expected:.2f}× ({times.low:.2f} to {times.high:.2f})"


def in_vain(opportunities: list[Opportunity]) -> str | None:
    """A sentence to stand for them all, where something else keeps any from paying."""
    gains = [each.gain for each in opportunities if each.gain]
    if not gains or len(gains) < len(opportunities) or max(accumulate(gains, mul)) >= WORTHWHILE:
        return None
    return (
        f"Faster kernels ({', '.join(each.id for each in opportunities)}) would buy nothing while "
        f"the bottleneck is {opportunities[-1].bottleneck}. `nsysan kernels` describes them."
    )


def basis(opportunities: list[Opportunity]) -> str:
    plan = "the plan and " * bool(opportunities[0].after)
    return f"each on top of {plan}those above it"


def beyond_plan(result: Diagnosis) -> list[Opportunity]:
    """A fused optimizer is in the plan already, where it ends a sync."""
    planned = {row.fix for row in result.plan}
    return [each for each in result.opportunities if each.id not in planned]
