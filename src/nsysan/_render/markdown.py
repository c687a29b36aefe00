"""For pasting into a pull request or a chat."""

import re
from collections.abc import Iterable, Sequence

from nsysan._base.units import duration, percent
from nsysan._model.events import Notice
from nsysan._render import changes, kernel_phrases, ladder, phrases, work_phrases
from nsysan._render.console import printable
from nsysan._results.advice import Advice, Opportunity
from nsysan._results.comparison import Comparison
from nsysan._results.diagnosis import NO_FINDING, Diagnosis, Finding

# An underscore between letters is no emphasis, and ids are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")
_OWN_CODE = re.compile(r"(`[\w.() =,-]+`)")


def diagnosis(result: Diagnosis) -> str:
    blocks = [
        f"### nsysan: {_text(result.verdict)}",
        f"**{_text(result.summary)}**",
        f"{_text(phrases.title(result))}. {phrases.window(result.window)}.",
    ]
    for device in result.devices:
        notes = phrases.budget_notes(device)
        rows = [
            [name, phrases.per_step(device, ns), percent(ns / device.total_ns), notes.get(name, "")]
            for name, ns in phrases.budget_parts(device).items()
        ]
        header = [f"GPU {device.device}", "a step" if device.step_count else "time", "share", ""]
        blocks.append(_table(header, rows))
    blocks += _savings(result) if result._less_work_leads() else []
    groups, small = phrases.grouped(result.findings)
    for number, group in enumerate(groups, 1):
        blocks += _findings(f"{number}. {phrases.heading(group, len(result.devices) > 1)}", group)
    blocks += [_text(small)] if small else []
    if result.plan:
        plan = [row for row in ladder.of_plan(result) if row.look != "measured"]
        blocks += ["#### Plan", _ladder("each on top of the last", plan)]
        blocks += [_advice(row.advice) for row in plan if row.advice]
    if result.compute:
        blocks.append(f"**Kernels:** {_text(kernel_phrases.compute_line(result))}")
    measured = {
        "Memory": work_phrases.memory_line(result.memory),
        "Work": work_phrases.work_line(result.work),
    }
    blocks += [f"**{name}:** {_text(line)}" for name, line in measured.items() if line]
    blocks += [] if result._less_work_leads() else _savings(result)
    blocks += _opportunities(kernel_phrases.beyond_plan(result))
    if result.verdict in NO_FINDING and result.top_kernels:
        steps, each = result.devices[0].step_count, " a step" * bool(result.devices[0].step_count)
        rows = [
            [
                k.short_name,
                kernel_phrases.launches(k.count, steps),
                duration(k.total_ns / (steps or 1)),
            ]
            for k in result.top_kernels
        ]
        header = ["kernel", f"launches{each}", f"time{each}"]
        blocks += ["#### Where the time goes", _table(header, rows)]
    return "\n\n".join(blocks + _warnings(result.warnings))


def comparison(result: Comparison) -> str:
    blocks = [f"### nsysan: {f'gate {result.gate}' if result.gate else 'comparison'}"]
    blocks.append(f"**{_text(result.summary)}** {_text(result.gate_reason or '')}".strip())
    blocks.append(_table(*phrases.run_table(result.runs)))
    kinds = " or ".join(dict.fromkeys(run.window.kind for run in result.runs))
    blocks.append(f"Window of each run: {kinds}.")
    blocks += [_table(header, rows) for header, rows in changes.tables(result, "… ")]
    return "\n\n".join(blocks + _warnings(result.warnings))


def _findings(heading: str, group: list[Finding]) -> list[str]:
    summary, evidence, locations, advice = phrases.told(group)
    lines = [*evidence, *(f"At {location}" for location in locations)]
    return [
        f"#### {heading} ({_text(percent(sum(f.share for f in group)))})",
        _text(summary),
        "\n".join(f"- {_text(line)}" for line in lines),
        *map(_advice, advice),
    ]


def _savings(result: Diagnosis) -> list[str]:
    blocks = []
    for each in result.work.savings:
        blocks += [
            f"#### {_text(each.title)}: {work_phrases.gain(each)} the samples/s",
            f"- {_text(each.evidence)}",
            f"**Try:** {_text(each.text)} {_text(work_phrases.recipe(each))}",
        ]
    return blocks


def _opportunities(found: list[Opportunity]) -> list[str]:
    if (sentence := kernel_phrases.in_vain(found)) or not found:
        return [_text(sentence)] if sentence else []
    table = _ladder(kernel_phrases.basis(found), ladder.of_opportunities(found))
    blocks = ["#### Faster kernels", table]
    for each in found:
        blocks += [
            f"##### {each.id} ({_text(percent(each.share))} of compute)",
            "\n".join(f"- {_text(line)}" for line in each.evidence),
            _advice(each.advice),
            *[f"**Numerics:** {_text(each.numerics)}"] * bool(each.numerics),
        ]
    return blocks


def _ladder(heading: str, rows: Iterable[ladder.Row]) -> str:
    return _table([heading, "predicted", ""], ([row.title, row.outcome, row.note] for row in rows))


def _advice(advice: Advice) -> str:
    code = f"\n\n```python\n{advice.code}\n```" if advice.code else ""
    return f"**Fix:** {_text(advice.text)}{code}"


def _warnings(warnings: list[Notice]) -> list[str]:
    return [f"> **Warning:** {_text(warning.message)}" for warning in warnings]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [list(map(_text, header)), ["---"] * len(header), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """Plain code spans stay; all else that Markdown would act on is escaped, mentions included."""
    pieces = _OWN_CODE.split(printable(text))
    pieces[::2] = [_MARKUP.sub(r"\\\g<0>", p).replace("@", "@\u200b") for p in pieces[::2]]
    return "".join(pieces)
