"""Keep a data set out of the overlay, which adds some 10 µs to the opening of each file.

The first run lists the files that it reads. A folder that gave many, and took no write, is shown to
later runs as it is, read-only.
"""

import json
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from nsysan._capture.isolation.terms import Terms

_MANY = 16


def known_folders(terms: Terms) -> list[str]:
    if (known := Path(terms.kept, "samples.json")).exists():
        folders: list[str] = json.loads(known.read_text() or "[]")
        return folders
    Path(terms.folder, "read").touch()  # The hook then fills it.
    return []


def learn_folders(terms: Terms, is_untouched: Callable[[str], bool]) -> None:
    if not (listed := Path(terms.folder, "read")).exists():
        return
    files = set(os.fsdecode(listed.read_bytes()).split("\0")[:-1])
    counts: Counter[str] = Counter()
    for folder, count in Counter(map(os.path.dirname, files)).items():
        counts[os.path.realpath(folder)] += count
    found: set[str] = set()
    while counts:  # Folders for classes or shards go together, with those that were not yet read.
        parents = Counter(map(os.path.dirname, counts))
        above: Counter[str] = Counter()
        for folder, count in counts.items():
            parent = os.path.dirname(folder)
            if parents[parent] > 2 and is_untouched(parent):
                above[parent] += count
            elif count >= _MANY and is_untouched(folder):
                found.add(folder)
        counts = above
    Path(terms.kept, "samples.json").write_text(json.dumps(sorted(found)))
