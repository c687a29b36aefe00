"""Real NCCL: two ranks of someone else's job, where a copy lies beside the checkout."""

import gzip
import json
from pathlib import Path

import pytest
from ranks.jobs import MS, US

import nsysan

PUBLIC = Path(__file__).parents[3] / "shared" / "public"
NAMES = [f"kineto-hta-sampled-2rank-rank{rank}" for rank in (0, 1)]
FILES = [PUBLIC / f"{name}.json.gz" for name in NAMES]

pytestmark = [
    pytest.mark.public,
    pytest.mark.skipif(not FILES[0].exists(), reason="no public traces beside the checkout"),
]


def apart(result):
    return result.ranks[1].clock_offset_ns - result.ranks[0].clock_offset_ns


def test_exposed_nccl_equals_plain_interval_arithmetic():
    truth = json.loads((PUBLIC / "truth.json").read_text())["traces"]
    result = nsysan.ranks(*FILES, jobs=1, window="gpu")
    expected = [truth[name]["gpu_window"]["communication_ns"] for name in NAMES]
    assert [rank.communication_ns for rank in result.ranks] == expected


@pytest.mark.parametrize("skew", [7 * MS, -300 * MS, 60_000 * MS])
def test_collectives_undo_a_skew_that_is_added(tmp_path, skew):
    document = json.loads(gzip.decompress(FILES[1].read_bytes()))
    for event in document["traceEvents"]:
        if "ts" in event:
            event["ts"] += skew // US
    (moved := tmp_path / "moved.json").write_text(json.dumps(document))
    before, after = (nsysan.ranks(FILES[0], second, jobs=1) for second in (FILES[1], moved))
    assert (before.clock, after.clock) == ("collectives", "collectives")
    assert apart(after) == pytest.approx(apart(before), abs=250 * US)
    assert "clock_skew" in [warning.id for warning in after.warnings]
