"""Predict the pairs that record_settings.py made, and rewrite their table in the docs."""

import argparse
from dataclasses import replace
from pathlib import Path

from table import HERE, reference, splice, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("truth", type=Path, nargs="+", help="truth.json")
    add("--unseen", nargs="*", default=[], metavar="MODEL", help="no factor was chosen on these")
    add("--page", type=Path, default=HERE.parents[1] / "docs" / "measurements.md")
    options = parser.parse_args()
    rows = [
        replace(row, fitted=row.trace.rpartition("-")[0] not in options.unseen)
        for truth in options.truth
        for row in reference(truth)
    ]
    page = options.page.read_text(encoding="utf-8")
    page = splice(page, "settings", table(sorted(rows, key=lambda row: row.fitted)))
    options.page.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
