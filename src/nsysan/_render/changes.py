"""What changed between two runs, arranged so that no time is counted twice."""

from nsysan._base.units import duration
from nsysan._results.comparison import Change, Comparison

_WITHIN = {"compute": "compute", "idle": "cause"}  # the kind of change that splits a part


def parts(result: Comparison) -> list[tuple[Change, list[Change]]]:
    """The parts of the budget, which add up to the step, each with what changed inside it."""
    rows = []
    for name in ("compute", "communication", "copy", "idle"):
        before, after = (getattr(result.runs[at], f"{name}_ns") for at in (0, -1))
        within = [each for each in result.changes if each.kind == _WITHIN.get(name)]
        if before or after:
            rows.append((Change("budget", name, before, after), within))
    return rows


def whole(result: Comparison) -> Change:
    own = [part for part, _ in parts(result)]
    before, after = sum(each.before_ns for each in own), sum(each.after_ns for each in own)
    return Change("budget", "the whole step", before, after)


def kernels(result: Comparison) -> list[Change]:
    return [each for each in result.changes if each.kind == "kernel"]


def figures(change: Change) -> list[str]:
    difference = change.after_ns - change.before_ns
    signed = f"{'+' if difference > 0 else ''}{duration(difference)}"
    return [duration(change.before_ns), duration(change.after_ns), signed]


def tables(result: Comparison, indent: str) -> list[tuple[list[str], list[list[str]]]]:
    """Each with its header, for the terminal and Markdown."""

    def row(change: Change, lead: str = "") -> list[str]:
        return [lead + change.name, *figures(change), change.note or ""]

    step = []
    for part, within in parts(result) if result.changes else ():
        step += [row(part), *(row(each, f"{indent}of which ") for each in within)]
    bodies = {
        "a step": step and [*step, row(whole(result))],
        "kernels, which those include": list(map(row, kernels(result))),
    }
    return [
        ([name, "before", "after", "change", ""], rows) for name, rows in bodies.items() if rows
    ]
