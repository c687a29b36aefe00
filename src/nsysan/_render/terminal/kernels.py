"""The `kernels` command, and what `diagnose` shows of it."""

from rich.console import Console
from rich.text import Text

from nsysan._base.units import duration, percent
from nsysan._render import kernel_phrases as words
from nsysan._render import ladder
from nsysan._render.console import printable
from nsysan._render.terminal import parts
from nsysan._results.advice import Opportunity
from nsysan._results.diagnosis import Diagnosis
from nsysan._results.measures import Kernels

_BESIDE_NAME = 40  # columns


def show(result: Kernels, top: int) -> None:
    console = parts.opening(result)
    if not result.compute:
        return
    steps = result.trace.step_count if result.window.kind == "steps" else None
    time = "a step" if steps else "time"
    console.print()
    kinds: list[list[str | Text]] = [
        [name, parts.bar(share, "green"), *cells]
        for share, (name, *cells) in words.kind_rows(result.compute, steps)
    ]
    header = ["kind", "", time, "share", "launches", "precision"]
    parts.table(console, header, kinds, right=(2, 3, 4), shrink=(5,))
    kernels = [
        each for each in words.alike_together(result.kernels) if each.kind != "communication"
    ]
    whole = sum(row.total_ns for row in result.compute)
    rows = [
        [
            duration(kernel.total_ns / (steps or 1)),
            percent(kernel.total_ns / whole),
            words.launches(kernel.count, steps),
            words.precision(kernel),
            _fitted(kernel.short_name, console.width - _BESIDE_NAME),
        ]
        for kernel in kernels[:top]
    ]
    if rows:
        console.print()
        header = [time, "share", "launches", "precision", "kernel"]
        parts.table(console, header, rows, right=(0, 1, 2), shrink=(4,))
    notes = ["* on tensor cores."] * any(row.tensor_cores for row in result.compute)
    if len(result.trace.gpus) > 1:
        notes.append(f"Times are added up over {len(result.trace.gpus)} GPUs.")
    if notes:
        parts.hanging(console, "  ", " ".join(notes), "dim")
    if result.opportunities:
        _ladder(console, result.opportunities)
    if kernels and kernels[0].kind != "graph":
        console.print("\nWhat limits the top kernel inside is a question for Nsight Compute:")
        parts.code(console, 2, words.ncu_command(kernels[0]))
    elif kernels:
        console.print("\nTo see a graph's kernels, record with --nsys-arg=--cuda-graph-trace=node.")


def compute(console: Console, result: Diagnosis) -> None:
    if result.compute:
        console.print()
        parts.hanging(console, "  Kernels: ", words.compute_line(result))


def opportunities(console: Console, found: list[Opportunity]) -> None:
    if sentence := words.in_vain(found):
        console.print()
        parts.hanging(console, "", sentence)
    elif found:
        _ladder(console, found)


def _ladder(console: Console, found: list[Opportunity]) -> None:
    console.print(f"\nFaster kernels, {words.basis(found)}", style="bold")
    rows = [
        ["Then" if position or found[0].after else "First", row.title, f"→ {row.outcome}", row.note]
        for position, row in enumerate(ladder.of_opportunities(found))
    ]
    parts.table(console, None, rows, shrink=(3,))
    if any(each.bottleneck == "launch_bound" for each in found):
        note = "The limit of launch_bound is higher without the profiler, or with a larger batch."
        parts.hanging(console, "  ", note, "dim")
    for each in found:
        console.print()
        heading = (
            f"{each.id} · {percent(each.share)} of compute · kernels {words.gain(each)} as fast"
        )
        parts.hanging(console, "", heading, "bold")
        for line in each.evidence:
            parts.hanging(console, "   - ", line)
        parts.hanging(console, "   Try: ", each.advice.text)
        parts.code(console, 10, each.advice.code)
        if each.numerics:
            parts.hanging(console, "   Numerics: ", each.numerics)


def _fitted(name: str, width: int) -> str:
    """Kernels of one family differ at the end of their names, so the middle is cut."""
    name, width = printable(name), max(width, 20)
    return name if len(name) <= width else f"{name[: width // 2]}…{name[1 - width // 2 :]}"
