"""Findings, fixes and causes are records in lists, and the lists agree."""

import numpy as np
import pytest

from nsysan._analysis.findings.registry import KINDS
from nsysan._analysis.fixes.registry import PREDICTED
from nsysan._analysis.ledger import ledger
from nsysan._analysis.ledger.ownership import Owner
from nsysan._analysis.replay.forecaster import WhatIf
from nsysan._model.options import Options
from nsysan._session.session import Session


def test_every_owner_that_is_a_finding_has_one_kind():
    assert sorted(kind.owner for kind in KINDS) == [o for o in Owner if o < Owner.INHERENT]


def test_a_seventeenth_cause_stays_with_its_owner(monkeypatch):
    monkeypatch.setattr(ledger, "_CAUSES", 17)
    found = ledger._entries(*(np.array([value]) for value in (3, 5, 16, 100)))
    assert (found.owner, found.row, found.cause, found.ns) == ([3], [5], [16], [100])


def test_the_help_of_predict_lists_the_fixes(cli):
    out = cli("predict", "--help").out
    assert [fix for fix in PREDICTED if fix not in out] == []


@pytest.mark.parametrize(
    "name",
    [
        "clean",
        "long-baseline",
        "starved",
        "long-workers",
        "item",
        "checkpoint",
        "malloc",
        "d2h",
        "tiny",
    ],
)
@pytest.mark.slow
def test_the_ledger_and_the_replay_blame_the_same(name, recorded):
    """Each classifies host time in its own way."""
    session = Session(recorded(name), Options())
    bottleneck = session.forecaster.outcome(WhatIf()).bottleneck
    assert {"compute": "healthy"}.get(bottleneck, bottleneck) == session.diagnosis.verdict
