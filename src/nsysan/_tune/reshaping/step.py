"""Make the passes and updates of a step a function, which GraphedStep replays."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import libcst as cst
from libcst import matchers as m

from nsysan._analysis.fixes.fix import Unfit
from nsysan._capture.hook.facts import Facts, Line
from nsysan._tune.draft import PatchDraft, location
from nsysan._tune.reshaping.flow import as_ast, called, flow, surely_written, training_block
from nsysan._tune.source import SourceFile

_HELPERS, _NAME = ("GraphedStep", "graphed_on_gpu"), "train_step"
_WIDEST = 60  # of arguments on one line
_JUMPS = m.Return() | m.Break() | m.Continue() | m.Yield() | m.Await() | m.Try() | m.Del()
# Calls that wait for the GPU, or whose point is what their Python does.
_OF_THE_HOST = re.compile(
    r"item|tolist|cpu|numpy|print|append|synchronize|time|perf_counter|log_\w+|add_scalars?"
    r"|set_postfix|set_description|info|debug"
)
_HOST_DRAW = re.compile(r"\brandom\.")
# Calls that only make a tensor, and so give the same before the passes as among them.
_MAKES = re.compile(
    r"Variable|\w*[Tt]ensor|from_numpy|to|cuda|type|float|long|size|len|view|reshape"
    r"|zeros|ones|full|rand\w*|normal|uniform|choice|permutation"
)
_SCHEDULER = re.compile(r"sched\w*\.step\(")
_READ = m.SimpleStatementLine(
    [m.Assign([m.AssignTarget(m.Name())], m.Call(m.Attribute(attr=m.Name("item")), []))]
)
_ASSIGNS = m.SimpleStatementLine([m.Assign([m.AssignTarget(m.Name() | m.Tuple())])])
_BLANK = m.EmptyLine(comment=None)
_OF_SELF = m.Attribute(m.Name("self"))
_UPLOAD = m.Call(m.Attribute(m.Name(), m.Name("to") | m.Name("cuda")))


def make(draft: PatchDraft) -> None:
    source, body, lines = training_block(draft)
    if any(n in source.text(each) for each in source.nodes(cst.Decorator) for n in _HELPERS):
        raise Unfit("The step is a graph already.")
    if not draft.facts.optimizers:  # It updates the weights by hand.
        lines |= {
            source.lines(each)[0] for each in body if re.search(r"\.grad\b", source.text(each))
        }
    uploads = {u.line.number for u in draft.facts.uploads if u.line.path == source.path}
    step = _Step(source, body, lines, uploads)
    helper = _HELPERS[_uploads_inside(draft.facts, source.path, step)]
    line = Line(source.path, source.lines(step.span[0])[0])
    rewrite = draft.at(line, f"Make the step a function, {step.name}(), under {helper}.")
    top = [step.span[0], *source.around(step.span[0])][-2]

    def regroup(now: dict[cst.CSTNode, list[Any]]) -> list[Any]:
        function, statements = step.split(now, helper)
        rewrite.insert_before(top, function)
        return statements

    for call in step.clearings:
        draft.set(source.path, call, {"set_to_none": False})
    for name, statement in step.unbound():
        rewrite.insert_before(statement, f"{name} = None")
    draft.need_helper(source.path, helper)
    rewrite.regroup(step.span, regroup)


def _uploads_inside(facts: Facts, path: str, step: "_Step") -> bool:
    """Other than of its arguments, on its own lines."""
    calls = {line.number for line in facts.uploaders if line.path == path}
    if not (lines := calls & step.lines | step.other_uploads):
        return False
    own_buffer = any(each.must_block for each in facts.uploads)
    if own_buffer or facts.buffer_reused or facts.changed_after_upload:
        where = location(Line(path, min(lines)))
        raise Unfit(f"{where} uploads in the middle of the step, from memory that is used again.")
    return True


def _listed(arguments: list[str]) -> str:
    if len(line := ", ".join(arguments)) <= _WIDEST:
        return line
    return "\n" + "".join(f"    {each},\n" for each in arguments)


def _clash(first: Sequence[cst.CSTNode], second: Sequence[cst.CSTNode]) -> bool:
    """Whether their order matters, by their names."""
    one, two = flow(first), flow(second)
    return bool({*one.reads, *one.writes} & {*two.writes} or {*one.writes} & {*two.reads})


class _Step:
    def __init__(
        self, source: SourceFile, body: Sequence[cst.CSTNode], lines: set[int], uploads: set[int]
    ) -> None:
        self._source = source
        self._needed = [
            each
            for each in body
            if lines & {*source.lines(each)}
            or "zero_grad" in called(each)
            or re.search(r"scaler\.update\(", source.text(each))
        ]
        updates = any("step" in called(e) or ".grad" in source.text(e) for e in self._needed)
        if not (updates and any("zero_grad" in called(each) for each in self._needed)):
            raise Unfit("No one block of the program clears the gradients and updates the weights.")
        loop = next((e for e in source.around(body[0]) if isinstance(e, cst.For | cst.While)), None)
        self._varying = set(flow([loop]).writes) if loop else set()
        #: Where gradients accumulate, the graph holds the passes alone, and adds to them in place.
        self.clearings: list[cst.Call] = []
        *passes, last = self._needed
        if passes and isinstance(last, cst.If) and self._varies(last):
            if {"zero_grad", "step"} & set().union(*map(called, passes)):
                raise Unfit("It updates some weights in each step, and others in only some.")
            calls: Any = m.findall(last, m.Call(m.Attribute(attr=m.Name("zero_grad"))))
            self._needed, self.clearings = passes, calls
        self.span = body[body.index(self._needed[0]) : body.index(self._needed[-1]) + 1]
        if any(m.findall(each, _JUMPS) for each in self.span):
            raise Unfit("The step may be left early, which a graph cannot do.")
        self._early: list[cst.CSTNode] = []
        for each in self.span:
            is_input = uploads & {*source.lines(each)} or _HOST_DRAW.search(source.text(each))
            self._early += [each] if is_input and self._can_lead(each) else []
        self._late: list[cst.CSTNode] = []
        self._kept: list[cst.CSTNode] = []
        for each in reversed([each for each in self.span if each not in self._early]):
            (self._late if self._can_follow(each) else self._kept).insert(0, each)
        self._reads = [each for each in self._kept if m.matches(each, _READ)]
        #: Those of the function, and those with an upload that cannot move to its call.
        self.lines = {line for each in self._kept for line in source.lines(each)}
        self.other_uploads: set[int] = set()
        self._find_names(uploads)
        self._check_kept()

    def split(self, now: dict[cst.CSTNode, list[Any]], helper: str) -> tuple[str, list[Any]]:
        """The function's code, and the statements that stand for the span."""
        inside: list[Any] = []
        read = []
        for old in self._kept:
            for new in now[old]:
                if old in self._reads and m.matches(new, _READ):
                    (assign,) = new.body
                    read += [cst.parse_statement("{0} = {0}.item()".format(*flow([new]).writes))]
                    new = new.with_deep_changes(assign, value=assign.value.func.value)
                inside.append(m.replace(new, _OF_SELF, lambda node, _: self._renamed(node)))
        results, given = ", ".join(self._outputs), _listed([*self._inputs.values()])
        own = _listed([*map(self._own, self._inputs)]), ", ".join(map(self._own, self._outputs))
        lead = now[self.span[0]][0].leading_lines
        inside[0] = inside[0].with_changes(leading_lines=())
        # git warns of the blanks on an empty line.
        inside = [m.replace(each, _BLANK, cst.EmptyLine(indent=False)) for each in inside]
        inside += [cst.parse_statement(f"return {own[1]}")] * bool(results)
        function = cst.parse_statement(f"@{helper}\ndef {self.name}({own[0]}): pass\n")
        call = cst.parse_statement(f"{results}{' = ' * bool(results)}{self.name}({given})")
        early, late = (
            [n for each in part for n in now[each]] for part in (self._early, self._late)
        )
        statements = [*early, call, *read, *late]
        statements[0] = statements[0].with_changes(leading_lines=lead)
        code = cst.Module([function.with_changes(body=cst.IndentedBlock(inside))]).code
        return code, statements

    def unbound(self) -> Iterator[tuple[str, cst.CSTNode]]:
        """Each argument that other options may leave without a value, and what first sets it."""
        home = self._source.function_of(self.span[0])
        body: Sequence[Any] = home.body.body if home else []
        given = {self._source.text(e.name) for e in home.params.params} if home else set()
        for name in sorted(self._inputs.keys() - given):
            first = next((each for each in body if name in flow([each]).writes), None)
            is_aside = isinstance(first, cst.If) and first not in self._source.around(self.span[0])
            if first and is_aside and name not in surely_written(as_ast(first)):
                yield name, first

    def _can_lead(self, statement: cst.CSTNode) -> bool:
        """Whether it is as right before all of the others."""
        before = [e for e in self.span[: self.span.index(statement)] if e not in self._early]
        is_first = all(called(each) == {"zero_grad"} for each in before)
        is_plain = m.matches(statement, _ASSIGNS) and all(map(_MAKES.fullmatch, called(statement)))
        is_free = statement not in self._needed and not _clash([statement], before)
        return is_free and (is_first or is_plain)

    def _can_follow(self, statement: cst.CSTNode) -> bool:
        """Whether it is better, and as right, after all of the statements that are kept so far."""
        text = self._source.text(statement)
        if _SCHEDULER.search(text) and statement not in self._needed:
            return not any("step" in called(each) for each in self._kept)
        if statement in self._needed or re.search(r"grad\b|param|weight|_\(", text):
            return False
        is_of_host = any(map(_OF_THE_HOST.fullmatch, called(statement)))
        counts = m.matches(statement, m.SimpleStatementLine([m.AugAssign(m.Name())]))
        counts |= "update" in called(statement) and not re.search("model|net|ema", text)  # a meter
        return (is_of_host or counts) and not _clash([statement], self._kept)

    def _check_kept(self) -> None:
        source = self._source
        for at, each in enumerate(self._kept):
            where = f"{source.name}:{source.lines(each)[0]}"
            calls = [name for name in called(each) if _OF_THE_HOST.fullmatch(name)]
            if each in self._reads and not {*flow([each]).writes} & self._names(at + 1):
                continue
            if calls or _SCHEDULER.search(source.text(each)):
                raise Unfit(f"{where} needs the host in the middle of the step.")
            branches: Any = m.findall(each, m.If() | m.While())
            unsure = {*flow([each]).writes} - surely_written(as_ast(each)) - self._inputs.keys()
            is_needed = branches and unsure & {*self._outputs, *flow(self._kept[at + 1 :]).reads}
            if is_needed or any(map(self._varies, branches)):
                raise Unfit(f"{where} may do something else from one step to the next.")

    def _varies(self, branch: cst.If | cst.While) -> bool:
        return bool(self._varying & {*flow([branch.test]).reads})

    def _names(self, start: int) -> set[str]:
        return {name for names in flow(self._kept[start:]) for name in names}

    def _find_names(self, uploads: set[int]) -> None:
        source, (reads, writes) = self._source, flow(self._kept)
        functions = [e for e in source.around(self.span[0]) if isinstance(e, cst.FunctionDef)]
        local = set(self._varying)
        for home in functions:
            params: Any = m.findall(home.params, m.Param())
            inner: Any = m.findall(home.body, m.FunctionDef() | m.ImportAlias())
            local |= {*flow([home]).writes, *(source.text(p.name) for p in (*params, *inner))}
        self._inputs = {name: name for name in reads if name in local or "." in name}
        for each in (each for each in self._kept if uploads & {*source.lines(each)}):
            calls: Any = m.findall(each, _UPLOAD)  # Inside, these then have nothing to do.
            moved = {c.func.value.value: source.text(c) for c in calls}
            self._inputs |= {name: moved[name] for name in moved.keys() & self._inputs.keys()}
            if not moved.keys() & self._inputs.keys():
                self.other_uploads.add(source.lines(each)[0])
        scope = source.lines(functions[0] if functions else source.module)
        used = {
            each.value
            for each in source.nodes(cst.Name)
            if (line := source.lines(each)[0]) in scope and line not in self.lines
        }
        is_global = any(m.findall(each, m.Global() | m.Nonlocal()) for each in functions)
        self._outputs = [n for n in writes if is_global or "." in n or n in {*used, *reads}]
        self._plain = {*reads, *writes}
        taken = {each.value for each in source.nodes(cst.Name)}
        self.name = next(each for each in (_NAME, "graphed_step", "step_") if each not in taken)

    def _own(self, name: str) -> str:
        """What the function calls it."""
        short = name.removeprefix("self.")
        return name.replace(".", "_") if short in self._plain else short

    def _renamed(self, node: Any) -> cst.Name:
        return cst.Name(self._own(f"self.{node.attr.value}"), lpar=node.lpar, rpar=node.rpar)
