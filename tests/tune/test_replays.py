"""A trial hears of a graph's passes and updates at each replay, as it does of eager ones."""

from types import SimpleNamespace

import pytest

from nsysan._capture.hook.steps import StepCounter, StepListener
from nsysan._capture.hook.training import _Training


@pytest.mark.parametrize("updates", [1, 0])
def test_a_capture_is_no_step_and_each_replay_is_one(updates):
    heard, capturing, begun, listener = [], [True], [], StepListener()
    listener.begin = lambda n, _: begun.append(n)
    hook = SimpleNamespace(
        torch=SimpleNamespace(cuda=SimpleNamespace(is_current_stream_capturing=lambda: capturing)),
        steps=StepCounter(listener),
        on_backward=[heard.append],
        on_update=[heard.append],
        adopt_thread=lambda: True,
        on_loop_thread=lambda: True,
        marking=False,
        hears_replays=True,
    )
    training, graph, frame = _Training(hook), object(), object()
    training.begin_graph((graph,), {})
    training.backward(("loss",), {})(None)
    if updates:
        training.before_step(frame, ("optimizer",), {})
        training.after_step(frame, "optimizer")
    capturing.clear()
    assert (heard, hook.steps.backwards, hook.steps.updates) == ([], 0, 0)
    for _ in range(3):
        training.replay((graph,), {})(None)
    assert heard == [("loss",), *["optimizer"] * updates] * 3
    assert (hook.steps.backwards, hook.steps.updates) == (3, 3 * updates)
    if updates:  # An eager step goes on counting, as its optimizer is the graph's.
        steps = len(begun)
        training.backward(("loss",), {})(None)
        training.before_step(frame, ("optimizer",), {})
        training.after_step(frame, "optimizer")
        assert len(begun) == steps + 1
