"""Follow the routes of a choice of fixes. A trial runs the very text of the patch."""

import re
import shlex
from collections.abc import Collection
from dataclasses import replace

import libcst as cst

from nsysan._analysis.fixes import routes
from nsysan._analysis.fixes.fix import Fix, Unfit, why_not
from nsysan._analysis.fixes.routes import Callee, Reshape, spelled, with_count
from nsysan._analysis.frameworks.registry import find_trainer
from nsysan._analysis.ledger.program import ProgramKind
from nsysan._capture.hook.facts import Facts, Line
from nsysan._capture.hook.messages import Order
from nsysan._capture.hook.reached import TURNS
from nsysan._tune import places
from nsysan._tune.choice import Choice
from nsysan._tune.draft import PatchDraft, location
from nsysan._tune.reshaping import attention, no_sync, step, sums
from nsysan._tune.source import Sources, keyword, positional

_LAST_POSITION = 5  # DataLoader's sixth argument is num_workers
_NO_NAME = "The program has no name for the model where it makes its optimizer."
_NO_LOADER = "No DataLoader that the program makes feeds the loop."
_RESHAPERS = {
    Reshape.STEP: step.make,
    Reshape.ATTENTION: attention.make,
    Reshape.SUMS: sums.make,
    Reshape.NO_SYNC: no_sync.make,
}
#: A fix's id, and a route or origin that only a trial can show to be right.
Guess = tuple[str, str]


class Patch:
    def __init__(
        self, facts: Facts, sources: Sources, choice: Choice, wrong: Collection[Guess] = ()
    ) -> None:
        """Raises Unfit if any of the fixes cannot be made."""
        if choice.changes_numerics and not facts.has_losses:
            raise Unfit("It shows neither losses nor outputs, so the work could not be checked.")
        if choice.changes_numerics and not facts.losses_repeat:
            raise Unfit("Untouched runs differ in their losses, so the work could not be checked.")
        self._facts, self._sources, self._choice, self._wrong = facts, sources, choice, wrong
        self._draft = PatchDraft(facts, sources)
        self.changes, self.diff = self._draft.changes, self._draft.diff
        self.guesses: set[Guess] = set()
        self.arguments: list[str] = []
        #: What the loader has to show. The second is for one that is switched as it is made.
        self.loader_settings: dict[str, object] = {}
        self._switched: dict[str, object] = {}
        program = ProgramKind("pytorch", find_trainer(facts.via), facts.trains, facts)
        for fix in choice.fixes:
            self._draft.fix, self._count = fix.id, choice.values[fix.id] if fix.counted else None
            self._make(fix, program)

    def order(self, base: Order) -> Order:
        tag = "+".join(fix.id for fix in self._choice.fixes if fix.changes_graphs)
        return replace(
            base,
            command=base.command + self.arguments,
            environment={"TORCH_COMPILE_CACHE_KEY_TAG": f"nsysan-{tag}"} if tag else {},
            sources={path: text.decode("latin-1") for path, text in self._draft.files().items()},
            loader_line=self._facts.loader.line if self._facts.loader and self._switched else None,
            loader_arguments=self._switched,
        )

    def cut_loops(self) -> bool:
        """For a rehearsal: end each loop around the training early. Whether there is one."""
        loops = [
            (path, loop)
            for path, number in self._facts.updates or self._facts.calls
            for loop in (block.body[n] for block, n in self._sources[path].statements(number))
            if isinstance(loop, cst.For | cst.While)
        ]
        for path, loop in dict.fromkeys(loops):
            rewrite = self._draft.rewrite(path)
            if isinstance(loop, cst.For):
                rewrite.replace(loop.iter, f'__import__("itertools").islice(({{}}), {TURNS})')
            else:
                rewrite.replace(loop.test, "_nsysan_goes_on() and ({})")
        return bool(loops)

    def _make(self, fix: Fix, program: ProgramKind) -> None:
        if reason := why_not(fix.obstacles, self._facts):
            raise Unfit(reason)
        edits, before, is_own = fix.edits(program), len(self.changes), False
        for each in filter(routes.is_of_loader, edits):
            self.loader_settings |= with_count(each.values, self._count)
        for route in fix.fitting(program):
            if isinstance(route, routes.Flag | routes.Option) and self._guess(route):
                is_own = isinstance(route, routes.Flag)
                edits = fix.beyond_flag(program) if is_own else ()
                break
        if not is_own and (reason := why_not(fix.hazards, self._facts)):
            raise Unfit(reason)
        for edit in edits:
            self._edit(edit)
        if len(self.changes) == before:
            raise Unfit("No line of the program takes this edit safely, or it is made already.")

    def _guess(self, route: routes.Flag | routes.Option) -> bool:
        if (guess := (self._draft.fix, repr(route))) in self._wrong:
            return False
        if isinstance(route, routes.Flag):
            if not (arguments := route.arguments(self._facts, self._count)):
                return False
            self.arguments += arguments
            self._draft.by_hand("the command", f"Add `{shlex.join(arguments)}`.")
        else:
            # The files that start the training.
            files = [self._sources[path] for path in {each.path for each in self._facts.updates}]
            calls = [(file, call) for file in files for call in file.nodes(cst.Call)]
            calls = [(f, c) for f, c in calls if re.fullmatch(route.call[1], f.imported_as(c))]
            given = calls and all(keyword(calls[0][1], name) for name in route.values)
            if len(calls) != 1 or (route.only_if_given and not given):
                return False
            self._draft.set(calls[0][0].path, calls[0][1], with_count(route.values, self._count))
        self.guesses.add(guess)
        return True

    def _edit(self, edit: routes.Edit) -> None:
        facts = self._facts
        match edit:
            case routes.Keywords(target=Callee.LOADER):
                for name, value in with_count(edit.values, self._count).items():
                    self._set_on_loader(name, value)
            case routes.Keywords(target=Callee.UPLOAD):
                for line, calls in places.blocking_uploads(self._sources, facts):
                    for call in calls:
                        self._draft.set(line.path, call, edit.values)
            case routes.Keywords(target=routes.Named() as named):
                for source, call in self._sources.calls(facts.files, named.word):
                    name = source.imported_as(call)
                    if re.fullmatch(named.pattern, name) and named.seen(facts, name.split(".")[-1]):
                        self._set_on_call(source.path, call, edit)
            case routes.Keywords():
                self._set_on_made(edit)
            case routes.Insert():
                self._insert(edit)
            case routes.Enclose():
                self._enclose(edit)
            case routes.Wrap(of="dataset"):
                self._wrap_dataset(edit.name)
            case routes.Wrap():
                self._wrap(edit)
            case routes.Through():
                self._pass_through(edit)
            case routes.Remove():
                self._remove(edit)
            case Reshape():
                _RESHAPERS[edit](self._draft)

    def _pass_through(self, edit: routes.Through) -> None:
        lines = [(line, self._sources[line.path]) for line in self._facts.calls]
        helper = f"class {edit.name}".encode()  # of an earlier patch
        lines = [(line, source) for line, source in lines if helper not in source.content]
        calls = {c: line for line, source in lines for c in source.calls(line.number, edit.method)}
        for call, line in calls.items():
            is_made = edit.name in self._sources[line.path].text(call.func)
            if isinstance(call.func, cst.Attribute) and not is_made:
                self._refuse_own(line.path, call, edit.unless_given)
                rewrite = self._draft.at(line, f"Call {edit.method}() through {edit.name}.")
                self._draft.need_helper(line.path, edit.name)
                rewrite.replace(call.func.value, f"{edit.name}({{}})")

    def _remove(self, edit: routes.Remove) -> None:
        seen = edit.lines(self._facts) if edit.lines else None
        paths = self._facts.files if seen is None else [line.path for line in seen]
        for source, call in self._sources.calls(paths, edit.name):
            line, whole = Line(source.path, source.lines(call.func)[-1]), next(source.around(call))
            is_it = source.imported_as(call).split(".")[-1] == edit.name
            if is_it and isinstance(whole, cst.Expr) and (seen is None or line in seen):
                self._draft.at(line, f"Remove {edit.name}().").remove(whole)

    def _set_on_loader(self, name: str, value: object) -> None:
        loader = self._facts.loader
        if loader is None or (line := loader.line) is None:
            raise Unfit(_NO_LOADER)
        if getattr(loader, name) == value:
            return
        if not (call := places.loader_call(self._sources[line.path], loader, line.number)):
            self._switched[name] = value
            text = f"A library makes the DataLoader under this line. Have it set {name}={value}."
            self._draft.by_hand(location(line), text)
            return
        if len(positional(call)) > _LAST_POSITION:
            raise Unfit(f"The DataLoader at {location(line)} takes its settings by position.")
        # At its origin a setting stays adjustable, and reaches this loader alone.
        origin = places.find_origin(self._sources, [line, *loader.callers], call, name)
        if origin and (self._draft.fix, name) not in self._wrong:
            self.guesses.add((self._draft.fix, name))
            self._draft.set(origin[0], origin[1], {origin[2]: value})
        else:
            self._draft.set(line.path, call, {name: value})

    def _set_on_made(self, edit: routes.Keywords) -> None:
        made = {(each.line, each.kind) for each in self._facts.optimizers if each.can_fuse}
        if edit.target is Callee.COMPILE:
            made = {(self._facts.compiled_at, "compile")}
        for line, name in sorted(made, key=str):
            if not line or not (calls := self._sources[line.path].calls(line.number, name)):
                where = f" under {location(line)}" if line else ""
                raise Unfit(f"No line calls {name}. Give {spelled(edit.values)} to the one{where}.")
            for call in calls:
                self._set_on_call(line.path, call, edit)

    def _refuse_own(self, path: str, call: cst.Call, names: tuple[str, ...]) -> None:
        if given := [each for each in names if keyword(call, each)]:
            where = location(Line(path, self._sources[path].lines(call)[0]))
            raise Unfit(f"The call at {where} sets its own `{given[0]}`.")

    def _set_on_call(self, path: str, call: cst.Call, edit: routes.Keywords) -> None:
        self._refuse_own(path, call, edit.unless_given)
        also = {key: value for key, value in edit.if_given.items() if keyword(call, key)}
        # A mapping seldom holds a library's rare option, and a trial would crash on it.
        self._draft.set(path, call, {**edit.values, **also}, merge=isinstance(edit.target, Callee))

    def _insert(self, edit: routes.Insert) -> None:
        facts = self._facts
        models = [each for each in facts.models if not edit.where or edit.where(each)]
        codes = [(m.line, edit.code.format(model=m.name)) for m in models if m.line and m.name]
        if "{model}" not in edit.code:  # By then the program has made its own settings.
            others = [] if edit.where else [(o.line, edit.code) for o in facts.optimizers if o.line]
            codes = (codes + others)[:1]
        if not codes and edit.advised:
            raise Unfit(_NO_NAME)
        for line, code in codes:
            around = [b.body[n] for b, n in self._sources[line.path].statements(line.number)]
            # Without an optimizer, the line is one that led to a call of the model.
            loops = [
                s for s in around if isinstance(s, cst.For | cst.While) and not facts.optimizers
            ]
            said = f"Add {code.splitlines()[-1].strip()} before this line."
            rewrite = self._draft.at(line, said, code)
            rewrite.insert_before([*loops, around[-1]][0], code)

    def _enclose(self, edit: routes.Enclose) -> None:
        context = edit.context.format(device="cuda" if self._facts.cuda else "cpu")
        covered: set[Line] = set()
        for region in sorted(self._facts.regions, key=lambda each: each.start):
            if region.start not in covered:
                source = self._sources[region.start.path]
                statements = places.forward_pass(source, region, self._facts.updates)
                lines = [Line(source.path, n) for each in statements for n in source.lines(each)]
                covered.update(lines)
                text = f"Run the model under {context}{', and hand on float32' * edit.casts}."
                casts = places.casts_back(source, statements, region) if edit.casts else []
                self._draft.at(lines[0], text, context).enclose(statements, context, casts)

    def _wrap(self, edit: routes.Wrap) -> None:
        name = edit.name
        line = self._facts.loader.iterated_at if self._facts.loader else None
        if not line or not (batches := places.iterated(self._sources[line.path], line.number)):
            raise Unfit("A library iterates over the loader, so there is no loop to edit.")
        source, left = self._sources[line.path], self._facts.not_uploaded
        if left is None or left > places.unused_parts(source, batches) * edit.takes_unused:
            raise Unfit("The loop does not upload each tensor of a batch as it comes.")
        if number := places.host_use(source, batches):
            raise Unfit(f"{source.name}:{number} needs a part of the batch on the host.")
        if name not in source.text(batches):
            device = places.device_in_loop(source, self._facts, batches)
            rewrite = self._draft.at(line, f"Iterate over {name}.")
            self._draft.need_helper(line.path, name)
            rewrite.replace(batches, f"{name}({{}}{f', {device}' if device else ''})")

    def _wrap_dataset(self, name: str) -> None:
        if not ((loader := self._facts.loader) and loader.direct and (line := loader.line)):
            raise Unfit(_NO_LOADER)
        source = self._sources[line.path]
        call = places.loader_call(source, loader, line.number)
        if call and call.args and not call.args[0].star:
            dataset = keyword(call, "dataset") or call.args[0].value
            rewrite = self._draft.at(line, f"Read the data set through {name}().")
            self._draft.need_helper(line.path, name)
            rewrite.replace(dataset, f"{name}({{}})")
