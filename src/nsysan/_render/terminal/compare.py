from nsysan._base.units import figure
from nsysan._render import changes, phrases
from nsysan._render.console import stdout
from nsysan._render.terminal import parts
from nsysan._results.comparison import Comparison

_GATE_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def show(result: Comparison) -> None:
    console = stdout()
    parts.hanging(console, "", result.summary, "bold")
    if result.gate:
        gate = f"Gate: {result.gate}. {result.gate_reason}"
        parts.hanging(console, "", gate, _GATE_STYLES[result.gate])
    console.print()
    header, rows = phrases.run_table(result.runs)
    parts.table(console, header, rows, right=range(1, len(header) - 1), shrink=(0,))
    kinds = " or ".join(dict.fromkeys(run.window.kind for run in result.runs))
    console.print(f"  Window of each run: {kinds}", style="dim")
    foretold = [
        [
            run.file,
            "+".join(said.fixes),
            phrases.estimate(said.expected, said.low, said.high),
            figure(run.steps_per_s),
        ]
        for run in result.runs
        if (said := run.predicted) and run.steps_per_s
    ]
    if foretold and not result.gate:
        console.print()
        header = ["run", "fix seen", "predicted from the run before", "measured"]
        parts.table(console, header, foretold, right=(3,), shrink=(0, 1))
    if result.changes:
        console.print()
        parts.hanging(console, "", f"From {result.runs[0].file} to {result.runs[-1].file}:")
    for header, body in changes.tables(result, "  "):
        console.print()
        parts.table(console, header, body, right=(1, 2, 3), shrink=(0, 4))
