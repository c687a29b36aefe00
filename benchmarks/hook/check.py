"""Hold nsysan's answers against each job's own clock and planted fault. Prints Markdown tables."""

import argparse
import json
from pathlib import Path

import numpy as np

import nsysan

VERDICTS = {
    "item": "host_sync",
    "loader": "input_pipeline",
    "checkpoint": "blocking_io",
}
RATE_TOLERANCE = 0.03
OVERHEAD_LIMITS = {"plain": 0.01, "with_lightning": 0.01, "tiny": 0.05}


def check_fault(truth: dict, folder: Path) -> bool:
    trace = nsysan.open(folder / f"{truth['name']}.sqlite")
    steps, diagnosis = trace.steps(), trace.diagnose()
    error = (steps.steps_per_s or 0) / truth["steps_per_s"] - 1
    locations = diagnosis.findings[0].locations if diagnosis.findings else []
    # With nothing planted a framework may still lose time, but none of the faults may be named.
    named = diagnosis.verdict if diagnosis.verdict in VERDICTS.values() else None
    right = (
        steps.count == truth["steps"]
        and abs(error) <= RATE_TOLERANCE
        and named == VERDICTS.get(truth["fault"])
        and truth["planted_at"] in (None, *locations[:1])
    )
    _row(
        truth["name"],
        steps.count,
        f"{truth['steps_per_s']:.2f}",
        f"{error:+.2%}",
        diagnosis.verdict,
        " ".join(locations),
        truth["planted_at"] or "",
        "ok" if right else "MISS",
    )
    return right


def check_overhead(job: str, truths: list[dict]) -> bool:
    """The ratio of the two sides' median step times, with a bootstrap interval over the runs."""
    alone, hooked = (
        [1e3 / t["steps_per_s"] for t in truths if (t["job"], t["hook"]) == (job, hook)]
        for hook in (False, True)
    )
    cost = np.median(hooked) / np.median(alone) - 1
    random = np.random.default_rng(0)
    draws = [np.median(random.choice(ms, (10_000, len(ms))), axis=1) for ms in (alone, hooked)]
    low, high = np.percentile(draws[1] / draws[0] - 1, [5, 95])
    right = bool(cost < OVERHEAD_LIMITS[job])
    _row(
        job,
        f"{len(alone)} + {len(hooked)}",
        *(f"{np.median(ms):.3f}" for ms in (alone, hooked)),
        f"{cost:+.2%}",
        f"{low:+.2%} to {high:+.2%}",
        "ok" if right else "MISS",
    )
    return right


def _head(*names: str) -> None:
    print()
    _row(*names)
    print("|---" * len(names) + "|")


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description="Check what record.py left in a folder.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    truths = [json.loads(path.read_text()) for path in sorted(folder.glob("*.truth.json"))]
    timed = [truth for truth in truths if truth["name"].startswith("overhead-")]
    planted = [truth for truth in truths if truth["hook"] and truth not in timed]
    results = []
    if planted:
        _head("job", "steps", "own steps/s", "error", "verdict", "named", "planted", "")
        results += [check_fault(truth, folder) for truth in planted]
    if timed:
        _head("job", "runs", "ms a step, nsys alone", "with the hook", "cost", "90% interval", "")
        results += [check_overhead(job, timed) for job in sorted({t["job"] for t in timed})]
    if not results:
        parser.error(f"{folder} holds no recordings")
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
