"""The helpers of nsysan.torch that a patch uses, as one file that needs only torch."""

import ast
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from importlib.resources import files

_PACKAGE = "nsysan.torch"
_HEAD = '''"""Helpers that came with a patch of `nsysan tune`. They need only torch."""

from __future__ import annotations
'''


def as_one_file(names: Collection[str]) -> bytes:
    homes = {each.names[0].name: each.module for each in _own_imports("__init__")}
    modules = dict.fromkeys(m for name in sorted(names) for m in _with_needs(str(homes[name])))
    plain, taken, bodies = set[str](), defaultdict[str, set[str]](set), []
    for text, tree in map(_read, modules):
        imports = [each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
        for each in imports:
            if isinstance(each, ast.Import):
                plain.add(each.names[0].name)
            elif not str(each.module).startswith((_PACKAGE, "__future__")):
                taken[str(each.module)].update(alias.name for alias in each.names)
        bodies.append("\n".join(text.split("\n")[imports[-1].end_lineno :]).strip())
    lines = [f"import {name}" for name in sorted(plain)]
    lines += [f"from {name} import {', '.join(sorted(taken[name]))}" for name in sorted(taken)]
    groups = ([e for e in lines if (" torch" in e) == of_torch] for of_torch in (False, True))
    head = "\n".join([_HEAD, *("\n".join(group) + "\n" for group in groups)])
    return (head + "\n\n" + "\n\n\n".join(bodies) + "\n").encode()


def _with_needs(module: str) -> list[str]:
    name = module.rpartition(".")[2]
    return [*(m for each in _own_imports(name) for m in _with_needs(str(each.module))), name]


def _own_imports(name: str) -> list[ast.ImportFrom]:
    imports = (each for each in _read(name)[1].body if isinstance(each, ast.ImportFrom))
    return [each for each in imports if str(each.module).startswith(_PACKAGE)]


@cache
def _read(name: str) -> tuple[str, ast.Module]:
    text = (files("nsysan") / "torch" / f"{name}.py").read_text(encoding="utf-8")
    return text, ast.parse(text)
