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
GPU_BOUND_IDLE = 0.05  # whether a job is GPU-bound depends on the host, so it is measured
GPU_BOUND_GOAL, LAUNCH_BOUND_GOAL, SAMPLES_GOAL = 0.01, 0.05, 0.03


def check_fault(truth: dict, folder: Path) -> bool:
    ending = ".pt.trace.json" if truth["profiler"] == "torch" else ".sqlite"
    trace = nsysan.open(folder / (truth["name"] + ending))
    steps, diagnosis = trace.steps(), trace.diagnose()
    (step_s,) = truth["step_s"]
    error = (steps.steps_per_s or 0) * step_s - 1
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
        f"{1 / step_s:.2f}",
        f"{error:+.2%}",
        diagnosis.verdict,
        " ".join(locations),
        truth["planted_at"] or "",
        "ok" if right else "MISS",
    )
    return right


def check_overhead(job: str, truths: list[dict]) -> bool:
    """Each turn with the hook, or with samples, is held against the next job's turn without it.

    A pair of runs gives the median of those ratios: the profiler pauses for 0.2 s now and then.
    The cost is the mean over pairs, with a bootstrap interval.
    """
    runs = [truth for truth in truths if truth["name"].startswith(f"overhead-{job}-")]
    added = "samples" if job == "samples" else "hook"
    alone, hooked = (
        np.array([run["step_s"] for run in runs if run[added] is on]) for on in (False, True)
    )
    if alone.shape != hooked.shape:
        raise SystemExit(f"Some runs of {job} are missing. See their logs.")
    costs = np.median(hooked / alone, axis=1) - 1
    cost = costs.mean()
    draws = np.random.default_rng(0).choice(costs, (10_000, len(costs))).mean(axis=1)
    low, high = np.percentile(draws, [5, 95])
    shares = [run["idle"] for run in runs if run["hook"]]
    idle = None if None in shares else float(np.median(shares))
    goal = GPU_BOUND_GOAL if idle is None or idle < GPU_BOUND_IDLE else LAUNCH_BOUND_GOAL
    goal = SAMPLES_GOAL if added == "samples" else goal
    right = bool(cost < goal)
    _row(
        job,
        f"{len(alone)} + {len(hooked)}",
        "unknown" if idle is None else f"{idle:.1%}",
        *(f"{np.median(seconds) * 1e3:.3f}" for seconds in (alone, hooked)),
        f"{cost:+.2%}",
        f"{low:+.2%} to {high:+.2%}",
        f"{goal:.0%}",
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
        times = "ms a step without", "with"
        _head("job", "runs", "GPU idle", *times, "cost", "90% interval", "goal", "")
        jobs = sorted({truth["name"].split("-")[1] for truth in timed})
        results += [check_overhead(job, timed) for job in jobs]
    if not results:
        parser.error(f"{folder} holds no recordings")
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
