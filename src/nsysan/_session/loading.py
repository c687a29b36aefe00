"""From a path to events, whatever the format, and from the cache where it has them."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from nsysan._base import memory
from nsysan._base.errors import NsysanError
from nsysan._base.intervals import Array
from nsysan._base.progress import stage
from nsysan._formats import dispatch
from nsysan._formats.sniffing import Kind
from nsysan._model.events import Events
from nsysan._session.cache import store
from nsysan._session.cache.keys import fingerprint, key_of

# Smaller files are read whole under any window, so that one entry serves all windows.
_LARGE_BYTES = {Kind.EXPORT: 100 * 10**6, Kind.REPORT: 20 * 10**6}
_T = TypeVar("_T")


def load(
    path: Path, *, span: tuple[int, int] | None = None, nsys: str | None = None, cache: bool = True
) -> Events:
    return Source(path, span, nsys, cache).load()


class Source:
    """A trace, or the part of a large one around `span`. It holds no events itself."""

    def __init__(
        self, path: Path, span: tuple[int, int] | None, nsys: str | None, cache: bool
    ) -> None:
        self._file, self._notices = dispatch.choose(path)
        self._kind, self._nsys = dispatch.sniff(self._file), nsys
        self._large = self._file.stat().st_size >= _LARGE_BYTES.get(self._kind, float("inf"))
        self.span = self.part_for(span)
        self._absolute = self._file.absolute()  # a notebook may change folder between two calls
        self._identity = self._identify() if cache else None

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
            # Only an export can be asked for one more column at little cost.
            grids = None if self._kind is Kind.EXPORT else load_grids()
            self._keep(self._key("events"), (events, grids))
        size = len(events.ops)

        @functools.cache
        def late_grids() -> Array:
            if len(found := self.remember("grids", load_grids)) != size:
                raise NsysanError(f"{self._file} changed while it was being read. Try again.")
            return found

        events.load_grids = late_grids if grids is None else lambda: grids
        events.capture = replace(events.capture, notices=(*self._notices, *events.capture.notices))
        return events

    def remember(self, question: object, answer: Callable[[], _T]) -> _T:
        """What `answer` gave an earlier run. `repr(question)` must say all it depends on."""
        if self._identity is None:
            return answer()
        key = self._key(self._notices, question)
        found: _T | None = store.get(key)
        if found is None:
            self._keep(key, found := answer())
        return found

    def _reread_grids(self) -> Array:
        return _grid_loader(self._read())()

    def _key(self, *question: object) -> str:
        return key_of(self._identity, self.span, question)

    def _keep(self, key: str, value: object) -> None:
        if self._unchanged():
            with stage("Writing the cache"):
                store.put(key, value)

    def _unchanged(self) -> bool:
        """What is read from a file that has changed must not go under its old name."""
        if self._identity is not None and self._identify() != self._identity:
            self._identity = None
        return self._identity is not None

    def _identify(self) -> str | None:
        with suppress(OSError, NsysanError):  # reading will name the trouble
            if self._kind is not Kind.REPORT:
                return key_of(fingerprint(self._absolute))
            from nsysan._capture.locate import find_nsys

            return key_of(fingerprint(self._absolute), fingerprint(find_nsys(self._nsys)))
        return None

    def _read(self) -> Events:
        file = self._file if self._file.absolute() == self._absolute else self._absolute
        if self._kind is not Kind.REPORT:
            with stage("Reading the trace"):
                return dispatch.read(file, self.span)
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
        from nsysan._capture.export import export_sqlite

        with tempfile.TemporaryDirectory(prefix="nsysan-") as folder:
            export = Path(folder, "export.sqlite")
            with stage("Exporting the report with nsys"):
                export_sqlite(report, export, self._nsys)
            try:
                yield export
            finally:
                if self._unchanged():
                    store.put_export(key, export)

    def _read_export(self, export: Path) -> Events:
        try:
            with stage("Reading the trace"):
                events = dispatch.read(export, self.span)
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
