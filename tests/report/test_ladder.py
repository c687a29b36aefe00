"""The rows of the plan's ladder."""

from dataclasses import replace
from math import prod

import pytest

import nsysan
from nsysan._render import ladder


def predicted(diagnosis):
    return [row for row in ladder.of_plan(diagnosis) if row.look == "predicted"]


def test_gains_are_each_rows_own_and_multiply_to_the_whole(recorded):
    found = nsysan.open(recorded("long-baseline")).diagnose()
    rows = predicted(found)[: len(found.plan)]
    assert len(rows) > 1 and rows[0].note == f"if {found.plan[0].assumes}"
    whole = found.plan[-1].steps_per_s / found.trace.steps_per_s
    assert prod(row.gain for row in rows) == pytest.approx(whole)


def test_a_calibrated_gain_is_over_the_speed_without_the_profiler(recorded):
    found = nsysan.open(recorded("tiny")).diagnose()
    found = replace(found, unprofiled_steps_per_s=1.5 * found.trace.steps_per_s)
    speeds = [row.rate for row in ladder.of_plan(found) if row.look == "measured"]
    assert speeds == [found.trace.steps_per_s, found.unprofiled_steps_per_s]
    assert predicted(found)[0].gain == found.plan[0].steps_per_s / speeds[1]


def test_a_distant_limit_does_not_flatten_the_rest():
    now = ladder.Row("now", "measured", 10)
    assert ladder.longest([now, ladder.Row("limit", "limit", 15)]) == 15
    assert ladder.longest([now, ladder.Row("limit", "limit", 900)]) == 20
    capped = ladder.Row("fix", "predicted", 800, predicted=(700, 900))
    assert ladder.longest([now, capped, ladder.Row("limit", "limit", 900)]) == 900
