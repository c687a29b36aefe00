"""Other people's traces, nsys 2020 to 2026 and PyTorch Profiler, against plain interval arithmetic.

They are not the project's to ship, so these run only where a copy lies beside the checkout.
"""

import json
import lzma
from pathlib import Path

import pytest

import nsysan
from nsysan._base.errors import NsysanError

PUBLIC = Path(__file__).parents[3] / "shared" / "public"
TRUTH = PUBLIC / "truth.json"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="no public traces beside the checkout"))
CASES = list(json.loads(TRUTH.read_text())["traces"].values()) if TRUTH.exists() else [ABSENT]

pytestmark = pytest.mark.public


@pytest.mark.parametrize("case", CASES, ids=lambda case: case and case["file"])
def test_totals(tmp_path, case):
    path = PUBLIC / case["file"]
    if path.suffix == ".xz":
        (path := tmp_path / "trace").write_bytes(
            lzma.decompress((PUBLIC / case["file"]).read_bytes())
        )
    if (truth := case["gpu_window"]) is None:
        with pytest.raises(NsysanError, match="No GPU activity"):
            nsysan.open(path).gaps()
        return
    trace = nsysan.open(path)
    devices = trace.overlap(window="gpu").devices
    found = {key: sum(getattr(d, key) for d in devices) for key in truth if key != "devices"}
    assert len(devices) == truth["devices"]
    # The reference for JSON went through floats.
    slack = 20_000 if path.suffix == ".gz" else 0
    assert found == pytest.approx({key: truth[key] for key in found}, abs=slack, rel=0)
    assert all(sum(d.causes.values()) == d.idle_ns for d in trace.gaps().devices)
    assert trace.diagnose().verdict
