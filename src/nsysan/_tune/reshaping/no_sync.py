"""Leave out the reduction of gradients in each micro-batch that no update follows."""

import re
from typing import Any

import libcst as cst
from libcst import matchers as m

from nsysan._analysis.fixes.fix import Unfit
from nsysan._capture.hook.facts import Line
from nsysan._tune.draft import PatchDraft
from nsysan._tune.reshaping.flow import called, flow, training_block

_STEP = m.Call(m.Attribute(attr=m.Name("step")))


def make(draft: PatchDraft) -> None:
    source, body, lines = training_block(draft)
    *passes, update = [each for each in body if lines & {*source.lines(each)}]
    is_branch = isinstance(update, cst.If) and not update.orelse
    if not (passes and is_branch) or "step" in set().union(*map(called, passes)):
        raise Unfit("No `if` of the loop holds the update, so gradients do not accumulate.")
    assert isinstance(update, cst.If)
    first, whole = body.index(passes[0]), source.text(source.module)
    span, between = body[first : body.index(passes[-1]) + 1], body[first : body.index(update)]
    if re.search("no_sync|require_backward_grad_sync", whole):
        raise Unfit("The program does so already.")
    if {*flow([update.test]).reads} & {*flow(between).writes} or called(update.test) - {"len"}:
        raise Unfit("Whether an update follows is not known before the forward pass.")
    steps: Any = m.findall(update, _STEP)
    seen = [source.text(each) for each in steps if source.lines(each)[0] in lines]
    elsewhere = any(whole.count(each) > seen.count(each) for each in seen)
    if elsewhere or any("grad" in source.text(each) for each in between):
        raise Unfit("Other code may use the gradients before they are reduced.")
    model = next((each.name for each in draft.facts.models if each.name in flow(span).reads), None)
    if model is None:
        raise Unfit("The loop has no name for the model.")
    context = f"contextlib.nullcontext() if {source.text(update.test)} else {model}.no_sync()"

    def regroup(now: dict[cst.CSTNode, list[Any]]) -> list[Any]:
        head, *rest = (new for old in span for new in now[old])
        item = cst.WithItem(cst.parse_expression(context))
        inner = cst.IndentedBlock([head.with_changes(leading_lines=()), *rest])
        return [cst.With([item], inner, leading_lines=head.leading_lines)]

    line = Line(source.path, source.lines(span[0])[0])
    rewrite = draft.at(line, f"Run under {model}.no_sync(), unless an update follows.")
    rewrite.need_import("contextlib")
    rewrite.regroup(span, regroup)
