"""From a path to events, whatever the format, and from the cache where it has them."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from nsysan._base import memory
from nsysan._base.arrays import Array
from nsysan._base.errors import NsysanError
from nsysan._base.progress import stage
from nsysan._capture.locate import find_nsys
from nsysan._formats import registry
from nsysan._formats.folders import choose
from nsysan._model.events import Events
from nsysan._model.options import Options
from nsysan._session.cache import store
from nsysan._session.cache.store import fingerprint, key_of


class Source:
    """A trace, or the part of a large one around `span`. It holds no events itself."""

    def __init__(self, path: Path, options: Options) -> None:
        self._file, self._notices = choose(path)
        self._format, self._nsys = registry.sniff(self._file), options.nsys
        self._large = self._file.stat().st_size >= self._format.large_bytes
        self.span = self.part_for(options.span)
        self._absolute = self._file.absolute()  # a notebook may change folder between two calls
        self._identity = self._identify() if options.cache else None

    def part_for(self, window: tuple[int, int] | None) -> tuple[int, int] | None:
        """What would be read for a window. None is all."""
        return window if self._large else None

    def load(self) -> Events:
        kept = store.get(self._key("events")) if self._identity else None
        # Where memory is short, the reader says which window would fit.
        if kept is not None and memory.suffices(_needed_for(kept[0])):
            events: Events = kept[0]
            grids: Array | None = kept[1]
            load_grids: Callable[[], Array] = self._reread_grids
        else:
            del kept
            events = self._read()
            load_grids, events.load_grids = _grid_loader(events), None
            grids = None if self._format.rereads_columns else load_grids()
            self._keep(self._key("events"), (events, grids))
        size = len(events.ops)

        @functools.cache
        def late_grids() -> Array:
            found: Array | None = store.get(self._key("grids")) if self._identity else None
            if found is None:
                self._keep(self._key("grids"), found := load_grids())
            if len(found) != size:
                raise NsysanError(f"{self._file} changed while it was being read. Try again.")
            return found

        events.load_grids = late_grids if grids is None else lambda: grids
        events.capture = replace(events.capture, notices=(*self._notices, *events.capture.notices))
        return events

    def _reread_grids(self) -> Array:
        return _grid_loader(self._read())()

    def _key(self, entry: str) -> str:
        return key_of(self._identity, self.span, entry)

    def _keep(self, key: str, value: object) -> None:
        if self._unchanged():
            store.put(key, value)

    def _unchanged(self) -> bool:
        """What is read from a file that has changed must not go under its old name."""
        if self._identity is not None and self._identify() != self._identity:
            self._identity = None
        return self._identity is not None

    def _identify(self) -> str | None:
        with suppress(OSError, NsysanError):  # reading will name the trouble
            if not self._format.needs_nsys:
                return key_of(fingerprint(self._absolute))
            return key_of(fingerprint(self._absolute), fingerprint(find_nsys(self._nsys)))
        return None

    def _read(self) -> Events:
        file = self._file if self._file.absolute() == self._absolute else self._absolute
        if self._format.convert is None:
            with stage("Reading the trace"):
                return registry.read(file, self.span)
        key = key_of(self._identity, "export")
        if self._identity and (export := store.get_export(key)):
            try:
                return self._read_export(export)
            except NsysanError:
                if export.exists():  # else another run evicted it meanwhile
                    raise
        with self._exported(file, key) as export:
            return self._read_export(export)

    @contextmanager
    def _exported(self, report: Path, key: str) -> Iterator[Path]:
        """Kept even if reading it fails, since the next step may be to choose a window."""
        assert self._format.convert
        with tempfile.TemporaryDirectory(prefix="nsysan-") as folder:
            export = Path(folder, "export.sqlite")
            with stage(
                "Exporting the report with nsys" if self._format.needs_nsys else "Unpacking"
            ):
                self._format.convert(report, export, self._nsys)
            try:
                yield export
            finally:
                if self._unchanged():
                    store.put_export(key, export)

    def _read_export(self, export: Path) -> Events:
        try:
            with stage("Reading the trace"):
                events = registry.read(export, self.span)
                grids = _grid_loader(events)()  # the export may be about to go
        except NsysanError as error:
            raise NsysanError(str(error).replace(str(export), str(self._file))) from error
        events.load_grids = lambda: grids
        return events


def _grid_loader(events: Events) -> Callable[[], Array]:
    assert events.load_grids is not None  # every reader gives one
    return events.load_grids


def _needed_for(events: Events) -> int:
    spans = len(events.ranges) + len(events.os_calls)
    return memory.needed(len(events.ops), len(events.calls), spans)
