"""How many steps are captured when --steps does not say."""

import pytest

from nsysan._capture.hook import length


def captured(monkeypatch, step_s, queue=0, *, exact=False, has_ranks=False):
    count = 0
    monkeypatch.setattr(length.time, "monotonic", lambda: count * step_s)
    rule = length.Length(10, 20, exact=exact)
    rule.begin(has_ranks=has_ranks)
    while not rule.is_last(9 + count):
        rule.fetched(queue)
        count += 1
    return count


@pytest.mark.parametrize(
    ("step_s", "queue", "steps"),
    [(0.1, 0, 20), (1 / 128, 0, 128), (1e-4, 0, 500), (0.1, 32, 96), (1, 32, 30), (5, 32, 20)],
)
def test_capture_spans_a_second_and_outlasts_the_queue_within_reason(
    monkeypatch, step_s, queue, steps
):
    assert captured(monkeypatch, step_s, queue) == steps


def test_a_given_number_is_kept_to(monkeypatch):
    assert captured(monkeypatch, 0.001, 32, exact=True) == 20


@pytest.mark.parametrize("step_s", [0.001, 5])
def test_ranks_agree_whatever_their_clocks_say(monkeypatch, step_s):
    assert captured(monkeypatch, step_s, 16, has_ranks=True) == 48
