from rich.console import Console
from rich.text import Text

from nsysan._base.units import duration, percent
from nsysan._render import ladder, phrases, work_phrases
from nsysan._render.kernel_phrases import beyond_plan, launches
from nsysan._render.terminal import kernels, parts
from nsysan._results.diagnosis import NO_FINDING, Diagnosis, Finding
from nsysan._results.work import Saving

_KERNELS = 8


def show(result: Diagnosis) -> None:
    console = parts.opening(result)
    several = len(result.devices) > 1
    for device in result.devices:
        parts.device_heading(console, device, several)
        parts.budget(console, device, phrases.budget_notes(device))
    kernels.compute(console, result)
    for lead, line in (
        ("  Memory:  ", work_phrases.memory_line(result.memory)),
        ("  Work:    ", work_phrases.work_line(result.work)),
    ):
        if line:
            parts.hanging(console, lead, line)
    savings, first = result.work.savings, result._less_work_leads()
    if first:
        _savings(console, savings)
    groups, small = phrases.grouped(result.findings)
    for number, group in enumerate(groups, 1):
        _findings(console, f"{number}. {phrases.heading(group, several)}", group)
    if small:
        console.print()
        parts.hanging(console, "", small)
    if result.plan:
        _plan(console, [row for row in ladder.of_plan(result) if row.look != "measured"])
    if not first:
        _savings(console, savings)
    kernels.opportunities(console, beyond_plan(result))
    if (
        result.verdict in NO_FINDING
        and result.top_kernels
        and not (result.opportunities or savings)
    ):
        _kernels(console, result)


def _findings(console: Console, heading: str, group: list[Finding]) -> None:
    console.print(f"\n{heading} · {percent(sum(f.share for f in group))}", style="bold")
    summary, evidence, locations, advice = phrases.told(group)
    parts.hanging(console, "   ", summary)
    for line in evidence:
        parts.hanging(console, "   - ", line)
    for location in locations:
        parts.hanging(console, "   At:  ", location)
    for position, each in enumerate(advice):
        parts.hanging(console, "   Or:  " if position else "   Fix: ", each.text)
        parts.code(console, 10, each.code)


def _savings(console: Console, savings: list[Saving]) -> None:
    for position, each in enumerate(savings):
        console.print()
        heading = (
            f"{'Then: ' * bool(position)}{each.title} → {work_phrases.gain(each)} the samples/s"
        )
        parts.hanging(console, "", heading, "bold")
        parts.hanging(console, "   - ", each.evidence)
        parts.hanging(console, "   Try: ", each.text)
        parts.hanging(console, "   ", work_phrases.recipe(each))


def _plan(console: Console, plan: list[ladder.Row]) -> None:
    console.print("\nPlan", style="bold")
    rows: list[list[str | Text]] = []
    for row in plan:
        when = "Limit" if row.look == "limit" else "Then" if rows else "First"
        rows.append([when, row.title, f"→ {row.outcome}"])
        rows += [["", Text(f"  {row.note}", "dim"), ""]] if row.note else []
    parts.table(console, None, rows, shrink=(1,))
    for advice in filter(None, (row.advice for row in plan)):
        console.print()
        parts.hanging(console, "  ", advice.text)
        parts.code(console, 4, advice.code)


def _kernels(console: Console, result: Diagnosis) -> None:
    window = sum(device.total_ns for device in result.devices)
    steps = result.devices[0].step_count
    console.print("\nWhere the time goes:")
    rows = [
        [
            duration(kernel.total_ns / (steps or 1)),
            percent(kernel.total_ns / window),
            launches(kernel.count, steps),
            kernel.short_name,
        ]
        for kernel in result.top_kernels[:_KERNELS]
    ]
    header = ["a step" if steps else "time", "share", "launches", "kernel"]
    parts.table(console, header, rows, right=(0, 1, 2), shrink=(3,))
