"""JSON and CSV, for programs."""

import csv
import json
import sys

from nsysan._render.console import printable
from nsysan._results.base import Tabular


def write_json(result: Tabular) -> None:
    print(json.dumps(result.to_dict(), indent=1, allow_nan=False))


def write_csv(result: Tabular) -> None:
    columns = result._columns()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in result._rows())


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
