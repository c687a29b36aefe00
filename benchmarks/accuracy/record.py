"""Record faulty and fixed runs on a GPU. Each prediction is saved before its fixed run starts.

Writes results.json, the scrubbed traces and their truth.json. Exits 1 if anything failed.
"""

import argparse
import json
import lzma
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from commands import CommandError, ask, nsysan, predict
from pairs import PAIRS, RUNS

JOB = Path(__file__).with_name("job.py")


def profile(flags: str, folder: Path) -> dict[str, float]:
    """Record `folder`/job.sqlite, and return what the job measured itself."""
    options = ["--no-hook", "--python", sys.executable, "-o", folder]
    output = "".join(nsysan("profile", *options, JOB, "--", *flags.split()))
    said = re.search(r"steps: (\d+)\s+steps/s: ([\d.]+)", output)
    if not said:
        raise CommandError("The job did not print its steps/s.")
    return {"steps": int(said[1]), "steps_per_s": float(said[2])}


def keep(trace: Path, target: Path) -> str:
    scrubbed = trace.with_name("scrubbed.sqlite")
    nsysan("export", trace, "--scrub", "-o", scrubbed)
    target.write_bytes(lzma.compress(scrubbed.read_bytes(), preset=2))
    return target.name


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Recording:
    def __init__(self, folder: Path, names: list[str] | None) -> None:
        """Without `names` of pairs, also the runs that only test a verdict."""
        self.folder = folder
        self.errors: list[str] = []
        self.pairs = {
            name: asdict(PAIRS[name]) | {"predicted": None, "predicted_at": None}
            for name in names or PAIRS
        }
        needed = {pair[key] for pair in self.pairs.values() for key in ("trace", "measured_in")}
        needed = needed if names else set(RUNS)
        unknown = dict.fromkeys(("started_at", "steps", "steps_per_s", "gpu", "verdict", "file"))
        self.runs = {name: asdict(run) | unknown for name, run in RUNS.items() if name in needed}

    def record(self, name: str) -> None:
        run = self.runs[name]
        run["started_at"] = now()
        with tempfile.TemporaryDirectory() as scratch:
            measured = self._attempt(name, lambda: profile(run["flags"], Path(scratch)))
            if measured:
                run |= measured
                self._analyse(name, Path(scratch, "job.sqlite"))
        self._save()

    def _analyse(self, name: str, trace: Path) -> None:
        """All at once to save time, but never while a job is being measured."""
        pairs = [pair for pair in self.pairs.values() if pair["trace"] == name]
        jobs = [
            lambda: ask("gaps", trace)["devices"][0]["name"],
            lambda: ask("diagnose", trace)["verdict"],
            lambda: keep(trace, self.folder / f"{name}.sqlite.xz"),
            *(partial(predict, trace, pair["fixes"]) for pair in pairs),
        ]
        with ThreadPoolExecutor() as pool:
            gpu, verdict, file, *predictions = pool.map(partial(self._attempt, name), jobs)
        self.runs[name] |= {"gpu": gpu, "verdict": verdict, "file": file}
        for pair, predicted in zip(pairs, predictions, strict=True):
            if predicted:
                pair |= {"predicted": predicted, "predicted_at": now()}

    def _attempt(self, name: str, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (CommandError, LookupError, OSError) as error:
            self.errors.append(name)
            # Only printed: the message holds local paths, and the results are committed.
            print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
            return None

    def _save(self) -> None:
        self._write("results.json", {"runs": self.runs, "pairs": self.pairs})
        traces = {
            name: {key: run[key] for key in ("file", "what", "steps", "steps_per_s", "verdicts")}
            for name, run in self.runs.items()
            if run["file"]
        }
        predictions = [
            asdict(pair) | {"steps_per_s": traces[pair.measured_in]["steps_per_s"]}
            for pair in map(PAIRS.__getitem__, self.pairs)
            if pair.trace in traces and pair.measured_in in traces
        ]
        self._write("truth.json", {"traces": traces, "predictions": predictions})

    def _write(self, name: str, content: object) -> None:
        draft = self.folder / f"{name}.partial"
        draft.write_text(json.dumps(content, indent=1) + "\n")
        draft.replace(self.folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument(
        "--only", nargs="+", choices=list(PAIRS), metavar="NAME", help=", ".join(PAIRS)
    )
    options = parser.parse_args()
    if (options.output / "results.json").exists():
        parser.error(f"{options.output} already holds results, and misses stay. Choose another.")
    options.output.mkdir(parents=True, exist_ok=True)

    recording = Recording(options.output, options.only)
    for name, run in recording.runs.items():
        start = time.monotonic()
        recording.record(name)
        took = time.monotonic() - start
        print(f"{name}: {run['steps_per_s']} steps/s, {run['verdict']} ({took:.0f} s)", flush=True)
        for pair in recording.pairs.values():
            if pair["measured_in"] == name:
                print(f"  from {pair['trace']}: {pair['predicted']}", flush=True)
    if recording.errors:
        sys.exit(f"Failed, wholly or in part: {', '.join(dict.fromkeys(recording.errors))}")


if __name__ == "__main__":
    main()
