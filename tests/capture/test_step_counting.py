"""Where the hook begins steps, for loops of many shapes.

A loop is written as its events: a fetch from the training loader (f), from another (o), or from a
validation loader under no_grad (v); backward (b); an update by optimizer 1 or 2; an exhausted
loader (x); a range like `Batch 7` (R). A step must begin at `|`, and the count restart at `.`.
"""

from types import SimpleNamespace

import pytest

from nsysan._analysis.measure.steps import marked
from nsysan._capture.hook import program
from nsysan._capture.hook.steps import StepCounter


class Log(list):
    def restart(self):
        self.append(".")

    def begin(self, n, source):
        self.append("|")

    def end(self, n):
        pass

    def is_last(self, n):
        return False

    def accepts_own_ranges(self, n):
        return n < 2


def play(loop, optimizer=True):
    steps = StepCounter(log := Log())
    steps.has_optimizer = optimizer
    for event in loop.replace("|", "").replace(".", ""):
        if event in "fov":
            steps.fetch("fov".index(event), batch=True, grad=event != "v")
        elif event == "b":
            steps.backward()
        elif event == "x":
            steps.exhausted(0, unused=0)
        elif event == "R":
            steps.own_range("Batch")
        else:
            steps.update(int(event))
        log.append(event)
    return "".join(log)


LOOPS = {
    "plain": ".|fb1|fb1|fb1",
    "accumulation": ".|fbfb1|fbfb1|fbfb1",
    "epochs": ".|fb1|fb1x|fb1",
    "validation": ".|fb1|fb1xvvv|fb1",
    "validation first": "|v|v.|fb1|fb1",
    "two optimizers": ".|fb1b2|fb1b2|fb1b2",
    "two loaders a step, of which the last counts": ".|fob1f|ob1f|ob1",
    "a new loader each epoch": ".|fb1|fb1xo|b1|ob1",
    "no loader": ".|b|1b|1b|1",
    "no loader, two optimizers": ".|b|1b2b|1b2b|1",
    "a step for each group of parameters": ".|fb11|fb11|fb11",
    "that without a loader": ".|b|11b|11b|11",
    "updates without a backward pass": ".||1|1|1",
    "evaluation alone": "|v|v|v",
    "evaluation with gradients on": ".|fffffffff.|f|f|f",
    "updates by hand": ".|" + "fb" * 8 + "f.|b|fb|fb",
    "that without a loader or updates": ".|" + "b" * 8 + ".|b|b|b",
    "long accumulation": ".|" + "fb" * 8 + "f.|b|fb.|1|fbfb1|fb",
    "own ranges": ".|Rfb1|Rfb1|Rfb1",
    "own ranges, fetch outside": ".|f.|Rb1f|Rb1f|Rb1",
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_training_loop(loop):
    assert play(loop) == loop


def test_without_an_optimizer_each_batch_is_a_step():
    assert play("vvv", optimizer=False) == "|v|v|v"


def test_with_neither_optimizer_nor_loader_each_backward_pass_is_a_step():
    assert play("b" * 11, optimizer=False) == "b" * 8 + ".|b|b|b"


@pytest.mark.parametrize(
    ("name", "is_step"),
    [
        ("Batch 3", True),
        ("retrieval_step 3", True),
        ("target_step 3", True),
        ("micro_batch 3", False),
        ("sched_step 3", False),
        ("eval_step 3", False),
        ("get_batch 3", False),
        ("layer 3", False),
    ],
)
def test_the_hook_and_the_analysis_take_the_same_names_for_steps(name, is_step):
    seen = []
    hook = SimpleNamespace(
        on_loop_thread=lambda: True, steps=SimpleNamespace(own_range=seen.append)
    )
    program._watch(hook, 0, "msg")((name,), {})
    assert bool(seen) == marked.names_step(name) == is_step
