"""Mark whose kernels are being launched. The ranges never overlap: an inner module interrupts."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from ..marks import Event, RangeId, event
from ..runtime import After, Hook
from . import tokens
from .watch import Watch, failure

_SEEN = "nsysan"
_PROMPTS = 5
_PREFILL, _DECODE = event("prefill"), event("decode")


@cache
def _event(kind: str, name: str) -> Event:
    return event(kind, call=name)


class _Marking(Watch):
    def __init__(self, hook: Hook) -> None:
        super().__init__(hook)
        self._stack: list[Event] = []
        self._range: RangeId | None = None

    def close(self) -> None:
        super().close()
        self._stack.clear()
        self._switch()

    def push(self, mark: Event, *_: object) -> None:
        if self.alive:
            self._stack.append(mark)
            self._switch()

    def pop(self, *_: object) -> None:
        del self._stack[-1:]
        self._switch()

    def _switch(self) -> None:
        ended, self._range, marks = self._range, None, self.hook.marks
        try:  # Autograd calls this with no wrapper between.
            if ended is not None:
                marks.end(ended)
            for mark in self._stack[-1:]:
                self._range = marks.start(mark)
        except Exception as error:
            self.spoiled = failure(error)


class Passes(_Marking):
    """Of a model that generates. Open it on the model's class, so that it keeps its pace."""

    def __init__(self, hook: Hook) -> None:
        super().__init__(hook)
        self._decoding = tokens.Decoding()

    def enter(self, module: Any, args: Any, kwargs: dict[str, Any], again: bool) -> After | None:
        if self._stack or (ids := tokens.find_ids(self.torch, args, kwargs)) is None:
            return None
        self.push(_DECODE if self._decoding.continues(self.torch, ids) else _PREFILL)
        return self.pop


class Prompts(Watch):
    """Marks the passes of the first calls of transformers' `generate`, until steps are found."""

    def __init__(self, hook: Hook, generator: type) -> None:
        super().__init__(hook)
        self._left, self._busy, self._passes = _PROMPTS, False, Passes(hook)
        self._undo.append(lambda: self._passes.close())
        self.patch(generator, "generate", self._generate)

    def _generate(self, args: tuple[Any, ...], _: object) -> After | None:
        if self._busy:  # an assistant model's, or another thread's
            return None
        self._busy, self._passes = True, Passes(self.hook)
        self._passes.open(type(args[0]))
        return self._done

    def _done(self, _: object) -> None:
        self._busy, self._left = False, self._left - 1
        (self._passes if self._left else self).close()


class Layers(_Marking):
    def __init__(self, hook: Hook) -> None:
        super().__init__(hook)
        self._path: list[str] = []

    def enter(self, module: Any, args: Any, kwargs: dict[str, Any], again: bool) -> After | None:
        caller = self._path[-1] if self._path else None
        self._claim([*args, *kwargs.values()], caller)
        self._path.append(name := self.names.of(module, caller))
        self.push(_event("module_recompute" if again else "module_forward", name))
        return self._leave

    def _leave(self, result: object) -> None:
        self.pop()
        self._claim(result, self._path.pop())

    def _claim(self, value: object, name: str | None) -> None:
        """What led to these tensors and has no module yet, is this one's in the backward pass."""
        nodes = self._nodes(value)
        while nodes:
            node = nodes.pop()
            # A weight's own node outlasts the step, and DDP hooks it.
            if node is None or hasattr(node, "variable") or _SEEN in node.metadata:
                continue
            node.metadata[_SEEN] = True
            nodes += [earlier for earlier, _ in node.next_functions]
            if name:
                begin = node.register_prehook(partial(self.push, _event("module_backward", name)))
                self._undo += [begin.remove, node.register_hook(self.pop).remove]

    def _nodes(self, value: Any, depth: int = 3) -> list[Any]:
        if type(value) is self.torch.Tensor:  # Asking a view for its node may make one.
            return [(value if value._base is None else value._base).grad_fn]
        inner = value.values() if isinstance(value, dict) else value
        if depth and isinstance(value, (dict, list, tuple)):
            return [node for each in inner for node in self._nodes(each, depth - 1)]
        return []
