"""Rewrite the table of predicted against measured steps/s in docs/measurements.md.

Pairs whose traces are at hand, in ./traces or by --fitted, are predicted now. The model was fitted
on those. The others keep the prediction that record.py saved before their fixed run.
"""

import argparse
import json
import lzma
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from commands import CommandError, predict

HERE = Path(__file__).resolve().parent
HEADER = """\
| trace | fixes | before | predicted | range | measured | error | in range | fitted |
|---|---|--:|--:|--:|--:|--:|---|---|"""


@dataclass(frozen=True)
class Row:
    trace: str
    fixes: list[str]
    before: float | None
    predicted: dict[str, float | None] | None  # None if the recording or the command failed
    measured: float | None
    fitted: bool = False

    @property
    def error(self) -> float | None:
        expected = self.predicted and self.predicted["expected"]
        return expected / self.measured - 1 if expected and self.measured else None

    @property
    def in_range(self) -> bool:
        if self.error is None:
            return False
        return self.predicted["low"] <= self.measured <= self.predicted["high"]

    def markdown(self) -> str:
        if self.predicted is None:
            guess = ["failed", "–"]
        elif self.predicted["expected"] is None:
            guess = ["cannot predict", "–"]
        else:
            expected, low, high = (rate(self.predicted[key]) for key in ("expected", "low", "high"))
            guess = [expected, f"{low} to {high}"]
        score = ["–", "–"]
        if self.error is not None:
            score = [f"{self.error:+.1%}", "yes" if self.in_range else "**no**"]
        fixes = " + ".join(f"`{fix}`" for fix in self.fixes)
        cells = [f"`{self.trace}`", fixes, rate(self.before), *guess, rate(self.measured), *score]
        cells.append("yes" if self.fitted else "no")
        return f"| {' | '.join(cells)} |"


def rate(steps_per_s: float | None) -> str:
    if steps_per_s is None:
        return "–"
    return f"{steps_per_s:,.0f}" if steps_per_s >= 1000 else f"{steps_per_s:.2f}"


def score(rows: list[Row]) -> str:
    summary = f"{sum(row.in_range for row in rows)} of {len(rows)} within the predicted range."
    errors = [abs(row.error) for row in rows if row.error is not None]
    if errors:
        summary += (
            f" Over the {len(errors)} with both figures, the median error is"
            f" {statistics.median(errors):.1%} and the largest {max(errors):.1%}."
        )
    return summary


def table(rows: list[Row]) -> str:
    groups = {"All": rows} | {
        name: [row for row in rows if row.fitted == fitted]
        for name, fitted in (("Not fitted", False), ("Fitted", True))
    }
    scores = [f"- {name}: {score(own)}" for name, own in groups.items() if own]
    return "\n".join([HEADER, *(row.markdown() for row in rows), "", *scores])


def recorded(paths: list[Path], fitted: list[Row]) -> str:
    rows, gpus, planned, started = [], set(), set(), set()
    for results in (json.loads(path.read_text()) for path in paths):
        runs = results["runs"]
        gpus |= {run["gpu"] for run in runs.values() if run["gpu"]}
        planned |= results["pairs"].keys()
        for name, pair in results["pairs"].items():
            before, after = runs[pair["trace"]], runs[pair["measured_in"]]
            if after["started_at"]:
                started.add(name)
                figures = before["steps_per_s"], pair["predicted"], after["steps_per_s"]
                rows.append(Row(pair["trace"], pair["fixes"], *figures))
    known = [(row.trace, row.fixes, row.measured) for row in fitted]
    rows = [row for row in rows if (row.trace, row.fixes, row.measured) not in known]
    text = table(rows + fitted) + (f"\n\nRecorded on {', '.join(sorted(gpus))}." if gpus else "")
    if unrun := len(planned - started):
        text += f" The fixed runs of {unrun} more pairs were never started."
    return text


def reference(path: Path) -> Iterator[Row]:
    truth = json.loads(path.read_text())
    for pair in truth["predictions"]:
        if "remove_blocking_io" in pair["fixes"]:  # its fixed run must save: see benchmarks/advice
            continue
        facts = truth["traces"][pair["trace"]]
        source = path.parent / facts["file"]
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, source.name.removesuffix(".xz"))
            read = lzma.open if source.suffix == ".xz" else open
            with read(source, "rb") as packed, trace.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
            try:
                guess = predict(trace, pair["fixes"])
            except CommandError as error:
                print(f"{pair['trace']}: {error}", file=sys.stderr)
                guess = None
        yield Row(
            pair["trace"], pair["fixes"], facts.get("steps_per_s"), guess, pair["steps_per_s"], True
        )


def splice(page: str, name: str, text: str) -> str:
    start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    page, found = re.subn(f"(?s){start}.*?{end}", lambda _: f"{start}\n\n{text}\n\n{end}", page)
    if not found:
        sys.exit(f"The page lacks the lines {start} and {end}.")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("results", nargs="*", type=Path, help="default: each results*.json beside this script")
    add("--fitted", type=Path, action="append", default=[], help="one more truth.json")
    add("--page", type=Path, default=HERE.parents[1] / "docs" / "measurements.md")
    options = parser.parse_args()
    results = options.results or sorted(HERE.glob("results*.json"), key=lambda path: path.stem)
    truths = options.fitted if options.results else [HERE / "traces/truth.json", *options.fitted]

    try:
        page = options.page.read_text(encoding="utf-8")
        fitted = [row for truth in truths for row in reference(truth)]
        page = splice(page, "recorded", recorded(results, fitted))
        options.page.write_text(page, encoding="utf-8")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
