"""Record programs in turn and leave their files in place."""

import os
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from nsysan._base.errors import NsysanError, ProgramError
from nsysan._capture.export import export_sqlite
from nsysan._capture.locate import import_command, importer_fault
from nsysan._capture.names import remove_repeats, remove_run, with_ending
from nsysan._capture.options import RecordOptions
from nsysan._capture.programs import Program
from nsysan._capture.record import Recording, record
from nsysan._capture.tool import last_words, nsys_flags


@dataclass
class Recorder:
    nsys: Path
    options: RecordOptions
    say: Callable[[str], None]
    #: The .sqlite files written so far.
    traces: list[Path] = field(default_factory=list)
    offered: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        self.offered = nsys_flags(self.nsys, "profile")

    def run(self, program: Program, stem: Path, repeat: int | None = None) -> None:
        """Write STEM.nsys-rep and .sqlite, or STEM/run-N.*. A failed run's trace is kept too."""
        target = stem if repeat is None else stem / f"run-{repeat}"
        with tempfile.TemporaryDirectory(prefix=".nsysan-", dir=stem.parent) as staging:
            recording = record(
                self.nsys,
                program.command,
                self.options,
                Path(staging),
                self.say,
                self.offered,
            )
            if recording.file is None:
                raise self._nothing_recorded(program, recording)
            # Only now may --force cost the earlier run its files.
            if repeat == 1:
                stem.mkdir(exist_ok=True)
                remove_repeats(stem)
                with_ending(stem, ".html").unlink(missing_ok=True)
            remove_run(target)
            kept = with_ending(target, recording.file.suffix)
            os.replace(recording.file, kept)
        try:
            self._export(kept, with_ending(target, ".sqlite"))
        except NsysanError as error:
            if failure := _failure(program, recording):
                raise ProgramError(f"{failure}\n{error}") from error
            raise
        if failure := _failure(program, recording):
            trace = str(self.traces[-1])
            raise ProgramError(
                f"{failure} What was recorded is in {trace}.\n"
                f"Next: nsysan diagnose {shlex.quote(trace)}"
            )

    def _export(self, kept: Path, trace: Path) -> None:
        if kept.suffix == ".qdstrm":
            raise NsysanError(
                "nsys recorded the run but could not import it. "
                f"{importer_fault(self.nsys) or 'Its importer failed.'}\n"
                f"The raw recording is kept as {kept}. Once the importer works, convert it:\n"
                f"  {import_command(kept, self.nsys)}"
            )
        self.say(f"Exporting {kept}")
        try:
            export_sqlite(kept, trace, self.nsys)
        except NsysanError as error:
            raise NsysanError(f"{error}\nThe report is kept as {kept}.") from error
        self.traces.append(trace)
        self.say(f"Wrote {kept} and {trace}")

    def _nothing_recorded(self, program: Program, recording: Recording) -> NsysanError:
        said = last_words(recording.nsys_output)
        said = f" nsys said:{said}" if said else ""
        if not recording.started and not recording.interrupted:
            return NsysanError(f"nsys could not start {program.name}. Try `nsysan doctor`.{said}")
        if failure := _failure(program, recording):
            return ProgramError(f"{failure} No trace was written.")
        if not self.options.hook and not self.options.whole:
            return NsysanError(
                f"nsys wrote no report: with --no-hook, {program.name} has to call "
                "cudaProfilerStart itself. Add --whole to record all of it."
            )
        return NsysanError(f"nsys wrote no report. Try `nsysan doctor`, or --whole.{said}")


def _failure(program: Program, recording: Recording) -> str | None:
    if recording.interrupted:
        return f"{program.name} was interrupted."
    return recording.failure and f"{program.name} {recording.failure}."
