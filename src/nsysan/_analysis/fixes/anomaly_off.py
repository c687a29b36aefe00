"""Anomaly detection notes a stack for each operation, and waits for each gradient."""

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.routes import Edits, Option, Remove

FIX = Fix(
    id="anomaly_off",
    title="Turn anomaly detection off",
    label="no anomaly detection",
    routes=(
        Option(("lightning",), {"detect_anomaly": False}),
        Edits("Remove `set_detect_anomaly(True)`.", (Remove("set_detect_anomaly"),)),
    ),
    wanted=lambda job: "anomaly" in job.facts.settings,
)
