import pytest

from nsysan._capture.hook.messages import Report
from nsysan._tune.judge import WorkCheck, find_gain


@pytest.mark.parametrize(
    ("old", "new", "clear"),
    [
        ([10], [30], False),  # no noise is known
        ([10, 10.1], [30], True),
        ([10, 10], [10.6], False),  # two runs can agree by chance
        ([10, 10], [10.6, 10.6], True),
        ([10, 20], [15, 25], False),
        ([10] * 4, [10.2] * 4, False),  # certain, but not worth an edit
    ],
)
def test_gain_must_be_beyond_the_noise(old, new, clear):
    assert find_gain(old, new).is_clear is clear


def run(losses, batches=(1, 2), finite=True):
    return Report(losses=losses, batches=list(batches), finite=finite)


@pytest.mark.parametrize(
    ("trial", "numerics", "fault"),
    [
        (run([2.0, 1.0]), False, None),
        (run([2.0, 1.03]), False, "1.0% off"),
        (run([2.0, 1.03]), True, None),
        (run([2.0, 1.5]), True, "5.0% is allowed"),
        (run([2.0, 1.0], batches=(1, 1)), True, "batches differ"),
        (run([2.0, 1.0], finite=False), True, "NaN"),
        (run([2.0]), False, "another number"),
    ],
)
def test_work_is_held_against_the_untouched_job(trial, numerics, fault):
    found = WorkCheck([run([2.0, 1.0])] * 2).fault(trial, numerics=numerics)
    assert found is None if fault is None else fault in found


def test_a_tolerance_is_bounded_and_losses_that_do_not_repeat_are_not_called_checked():
    check = WorkCheck([run([2.0, 1.0]), run([4.0, 0.1])])
    assert check.tolerance(numerics=True) == 0.08
    assert check.fault(run([2.0, 1.5]), numerics=True)
    assert "losses" not in check.describe(numerics=False)


def test_a_job_that_does_not_repeat_is_not_called_checked():
    check = WorkCheck([run([], batches=(1, 2)), run([], batches=(3, 4))])
    assert not check.is_repeatable
    assert "not checked" in check.describe(numerics=False)
