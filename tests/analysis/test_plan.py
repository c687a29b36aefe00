"""Each row can be followed: it loses nothing, and keeps to the limits of the rows above."""

from itertools import pairwise

import pytest

import nsysan


def speeds(found):
    planned = {row.fix for row in found.plan}
    later = [each.steps_per_s.expected for each in found.opportunities if each.id not in planned]
    return [found.trace.steps_per_s, *(row.steps_per_s for row in found.plan), *filter(None, later)]


@pytest.mark.parametrize("name", ["checkpoint", "long-baseline", "item", "scaler", "tiny"])
def test_no_row_is_slower_than_the_one_above(recorded, name):
    rates = speeds(nsysan.open(recorded(name)).diagnose())
    assert len(rates) > 1
    assert all(after >= 0.99 * before for before, after in pairwise(rates))


def test_faster_kernels_do_not_outrun_a_save_in_the_background(recorded):
    found = nsysan.open(recorded("checkpoint")).diagnose()
    assert "1/3 as often" in found.plan[0].title
    assert max(speeds(found)) == pytest.approx(30 / 0.413, rel=0.05)  # 413 ms in 30 steps
    assert found.opportunities[0].bottleneck == "blocking_io"


def test_diagnose_warns_of_ranks_that_share_a_gpu(recorded):
    warnings = nsysan.open(recorded("two-processes")).diagnose().warnings
    (message,) = [each.message for each in warnings if each.id == "shared_gpu"]
    assert message.startswith("Ranks share a GPU")
