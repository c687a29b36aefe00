"""From a path to events, whatever the format."""

import tempfile
from pathlib import Path

from nsysan._model import Events
from nsysan._readers import dispatch


def load(
    path: Path, *, span: tuple[int, int] | None = None, nsys: str | None = None, cache: bool = True
) -> Events:
    if dispatch.sniff(dispatch.locate(path)) is not dispatch.Kind.REPORT:
        return dispatch.read(path)
    from nsysan._capture.export import export_sqlite

    with tempfile.TemporaryDirectory(prefix="nsysan-") as folder:
        export = Path(folder, f"{path.stem}.sqlite")
        export_sqlite(path, export, nsys)
        events = dispatch.read(export)
        if events.load_grids:  # the export is about to go
            grids = events.load_grids()
            events.load_grids = lambda: grids
        return events
