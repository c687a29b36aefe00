from rich.console import Console

from nsysan._base.units import duration, figure, percent
from nsysan._render import phrases
from nsysan._render.terminal import parts
from nsysan._results.diagnosis import NO_FINDING, Diagnosis, Finding

_KERNELS = 8


def show(result: Diagnosis) -> None:
    console = parts.opening(result)
    several = len(result.devices) > 1
    for device in result.devices:
        parts.device_heading(console, device, several)
        parts.budget(console, device, phrases.budget_notes(device))
    for number, finding in enumerate(result.findings, 1):
        _finding(console, number, finding, several)
    if result.plan:
        _plan(console, result)
    if result.verdict in NO_FINDING and result.top_kernels:
        _kernels(console, result)


def _finding(console: Console, number: int, finding: Finding, several: bool) -> None:
    where = f" on GPU {finding.device}" if several else ""
    console.print(f"\n{number}. {finding.id}{where} · {percent(finding.share)}", style="bold")
    parts.hanging(console, "   ", finding.summary)
    for line in finding.evidence:
        parts.hanging(console, "   - ", line)
    for location in finding.locations:
        parts.hanging(console, "   At:  ", location)
    for position, advice in enumerate(finding.advice):
        parts.hanging(console, "   Or:  " if position else "   Fix: ", advice.text)
        parts.code(console, 10, advice.code)


def _plan(console: Console, result: Diagnosis) -> None:
    console.print("\nPlan", style="bold")
    rows = [
        [
            "Then" if position else "First",
            step.title,
            f"→ {phrases.estimate(step.steps_per_s, step.low, step.high)}",
        ]
        for position, step in enumerate(result.plan)
    ]
    if result.ceiling_steps_per_s:
        ceiling = f"→ {figure(result.ceiling_steps_per_s)} steps/s"
        rows.append(["Limit", "If only compute took time", ceiling])
    parts.table(console, None, rows, shrink=(1,))
    shown = [advice for finding in result.findings for advice in finding.advice]
    for step in result.plan:  # a later fix answers a finding that this run does not have yet
        if step.advice not in shown:
            console.print()
            parts.hanging(console, "  ", f"{step.fix}: {step.advice.text}")
            parts.code(console, 4, step.advice.code)


def _kernels(console: Console, result: Diagnosis) -> None:
    window = sum(device.total_ns for device in result.devices)
    steps = result.devices[0].step_count
    console.print("\nWhere the time goes:")
    rows = [
        [
            duration(kernel.total_ns / (steps or 1)),
            percent(kernel.total_ns / window),
            f"{kernel.count:,}",
            kernel.short_name,
        ]
        for kernel in result.top_kernels[:_KERNELS]
    ]
    header = ["a step" if steps else "time", "share", "launches", "kernel"]
    parts.table(console, header, rows, right=(0, 1, 2), shrink=(3,))
