"""Export a recording, and keep of it what holds no secret."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from nsysan._base import progress
from nsysan._base.errors import NsysanError
from nsysan._base.files import atomic
from nsysan._base.redact import Redactor
from nsysan._capture.locate import import_command, importer_fault
from nsysan._capture.names import Outputs, with_ending
from nsysan._capture.profilers import Files

#: From a report to an export without the job's secrets. Returns whether it had any.
Exporter = Callable[[Path, Path, Path, Redactor], bool]
_RAW = "It may hold secrets, so only you can read it."
_CUT_SHORT = "If nsys crashed or was killed, the recording is cut short: profile the job again."
_WITHHELD = (
    "The .nsys-rep is not kept, as nsys stored a secret of {} in it. The export has none. "
    "--keep-report keeps the report too, readable by you alone."
)


@dataclass
class Keeper:
    """Puts a recording where it was asked for, or else wherever there is room."""

    outputs: Outputs
    stem: Path
    nsys: Path | None
    export: Exporter
    command: list[str]
    keep_report: bool
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._redactor = Redactor.of_job(self.command)
        self.files: list[Path] = []
        #: Why there is nothing to analyse, though there are files.
        self.fault: NsysanError | None = None

    def keep(self, files: Files) -> None:
        """Again after the job's end, which may have wiped the folder or taken one of the names."""
        if not files or (self.files and not self.fault and all(map(self.outputs.has, self.files))):
            return
        self.outputs.withdraw(self.files)
        files, fault, withheld = self._prepared(files)
        try:
            self.stem = self.outputs.place(self.stem, files)
        except NsysanError as error:
            self.stem = self._place_elsewhere(files, error.__cause__)
        self.files = [with_ending(self.stem, ending) for ending in files]
        self.fault = fault and NsysanError(fault(self.files[0]))
        if not fault:
            self.say(f"Wrote {' and '.join(map(str, self.files))}")
        if withheld:
            self.say(_WITHHELD.format(withheld))

    @property
    def trace(self) -> Path:
        """The file to analyse."""
        if self.fault:
            raise self.fault
        return self.files[-1 if self.nsys else 0]

    def _prepared(self, files: Files) -> tuple[Files, Callable[[Path], str] | None, str | None]:
        """What to keep; what to say if it has no export; and whose secret cost it its report."""
        if self.nsys is None:
            for file in files.values():
                self._remove_secrets(file)
            return files, None, None
        ((ending, report),) = files.items()
        report.chmod(0o600)  # nsys lists the command line of every process of the host.
        if ending == ".qdstrm":
            return files, self._not_imported, None
        export = report.with_name("export.sqlite")
        try:
            with progress.stage("Exporting the report"):
                held = self.export(report, export, self.nsys, self._redactor)
        except NsysanError as error:
            said = str(error).replace(str(report), "the report")
            return files, lambda kept: f"{said}\nThe report is kept as {kept}. {_RAW}", None
        whose = "the command line" if self._is_in_a_command() else "the job" if held else None
        if whose and not self.keep_report:
            return {".sqlite": export}, None, whose
        return {**files, ".sqlite": export}, None, None

    def _is_in_a_command(self) -> bool:
        others = (" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
        is_ours = self._redactor.command(self.command) != self.command
        return is_ours or any(map(self._redactor.knows_one_in, others))

    def _remove_secrets(self, trace: Path) -> None:
        """PyTorch Profiler stores no environment, but a range's name may hold anything."""
        with (
            atomic(trace) as draft,
            trace.open(encoding="utf-8", errors="surrogateescape") as old,
            draft.open("w", encoding="utf-8", errors="surrogateescape") as new,
        ):
            while lines := old.readlines(1 << 20):
                new.write(self._redactor.known("".join(lines)))

    def _not_imported(self, kept: Path) -> str:
        fault = self.nsys and importer_fault(self.nsys)
        advice = "Once the importer works, convert it" if fault else "To try the import again"
        return (
            f"nsys recorded the run but could not import it. {fault or _CUT_SHORT}\n"
            f"The raw recording is kept as {kept}. {_RAW} {advice}:\n"
            f"  {import_command(kept, self.nsys)}"
        )

    def _place_elsewhere(self, files: Files, cause: BaseException | None) -> Path:
        problem = f"Cannot write in {self.stem.parent}: {getattr(cause, 'strerror', cause)}."
        for place in (os.curdir, None):
            with suppress(OSError):
                folder = Path(tempfile.mkdtemp(prefix="nsysan-kept-", dir=place))
                try:
                    stem = self.outputs.place(folder / self.stem.name, files)
                except NsysanError:
                    shutil.rmtree(folder, ignore_errors=True)
                else:
                    self.say(f"{problem} The recording is kept in {folder}.")
                    return stem
        raise NsysanError(problem)
