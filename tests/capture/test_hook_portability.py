"""The hook runs in the program's Python, which may be old and has nothing installed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from nsysan._capture import hook
from nsysan._capture.hook.places import Place, Places, expression

FILES = sorted(Path(hook.__file__).parent.rglob("*.py"))
# A collection that the sampler sets off lets the worker return from the calls being read.
SAMPLED_WHILE_COLLECTING = """
import gc, sys, threading
from nsysan._capture.hook import sampling
deepest, go_on = threading.Event(), threading.Event()
def nest(depth):
    return nest(depth - 1) if depth else (deepest.set(), go_on.wait())
def collecting(*_):
    if sys._getframe(1).f_code is sampling._read.__code__:
        go_on.set()
        worker.join()
worker = threading.Thread(target=nest, args=(900,))
worker.start()
deepest.wait()
gc.collect()
gc.callbacks.append(collecting)
gc.set_threshold(500, 7)
assert len(sampling.stacks()[worker.ident]) > 900
gc.callbacks.clear()
go_on.set()
print(gc.isenabled(), gc.get_threshold()[:2])
"""


def test_hook_needs_only_the_standard_library_and_the_grammar_of_python_3_9():
    imported = set()
    for file in FILES:
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert "ctypes" in imported
    assert imported <= sys.stdlib_module_names


def outcome(script):
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    return run.returncode, run.stdout, run.stderr


def test_sampled_worker_survives_collections_and_keeps_its_collector():
    assert outcome(SAMPLED_WHILE_COLLECTING) == (0, "True (500, 7)\n", "")


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/home/kim/job/train.py", "train.py"),
        ("/home/kim/job/models/net.py", "models/net.py"),
        ("/home/kim/shared/data.py", "../shared/data.py"),
        ("/home/lee/tools/data.py", "data.py"),
        ("/srv/tools/data.py", "data.py"),
        ("/home/kim/env/lib/python3.12/site-packages/timm/loader.py", "timm/loader.py"),
    ],
)
def test_file_names_never_show_a_home(path, shown):
    assert Places("/home/kim/job").shown(path) == shown


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("total += loss.item()", "loss.item()"),
        ("log(out.losses[0].mean().item())", "out.losses[0].mean().item()"),
        ("a.item() + b.item()", ".item()"),
        ("scores['a secret'].item()", ".item()"),
        ("(a + b).sum().item()", ".item()"),
    ],
)
def test_call_is_quoted_only_when_it_is_beyond_doubt(tmp_path, line, shown):
    (tmp_path / "train.py").write_text(line)
    assert expression(Place(str(tmp_path / "train.py"), 1, None), "item", "") == shown
