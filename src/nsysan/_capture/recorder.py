"""Record programs in turn and leave their files in place."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nsysan._base import progress
from nsysan._base.errors import NsysanError, ProgramError
from nsysan._base.files import atomic
from nsysan._capture.export import export_sqlite
from nsysan._capture.hook.state import StateFile
from nsysan._capture.job import Job
from nsysan._capture.locate import import_command, importer_fault
from nsysan._capture.names import remove_repeats, remove_run, with_ending
from nsysan._capture.options import RecordOptions, profile_arguments
from nsysan._capture.profilers import Files, NsysRun, ProfilerRun, TorchRun, launcher
from nsysan._capture.programs import Program
from nsysan._capture.record import Outcome, Say, record, run_folder
from nsysan._capture.tool import nsys_flags, temp_space_fault

_SAMPLER_CAN_CRASH = (
    "nsys's Python sampler can crash a job before Python 3.12. "
    "To record without it, add --nsys-arg=--python-sampling=false"
)


@dataclass
class Recorder:
    #: None for PyTorch Profiler.
    nsys: Path | None
    options: RecordOptions
    say: Say
    #: Called while a job starts up, when nsysan has nothing else to do.
    on_start: Callable[[], None] = lambda: None
    #: Called if a trace is ready while its job still runs, with whether the job is being ended.
    on_early_trace: Callable[[Path, bool], None] = lambda trace, ending: None
    #: The traces written so far.
    traces: list[Path] = field(default_factory=list)
    #: Whether the user has been told what such traces hold.
    warned: bool = False

    @cached_property
    def offered(self) -> frozenset[str]:
        return nsys_flags(self.nsys, "profile") if self.nsys else frozenset()

    def run(self, program: Program, stem: Path, repeat: int | None = None) -> None:
        """Write STEM.nsys-rep and .sqlite, or STEM/run-N.*. A failed run's trace is kept too."""
        if fault := temp_space_fault():
            self.say(fault)
        keeper = _Keeper(stem, repeat, self.say)

        def meanwhile(job: Job) -> None:
            with suppress(NsysanError):  # It is tried again, and told, once the job has ended.
                self.on_early_trace(self._trace(keeper), job.stopped)

        with run_folder(program, self.options, self.say) as shared:
            profiler = self._profiler(program, shared)
            outcome = record(
                profiler, program.command, shared, self.say, self.on_start, keeper.keep, meanwhile
            )
            if outcome.segfaulted and profiler.samples_python:
                self.say(_SAMPLER_CAN_CRASH)
            if not keeper.files:
                raise self._nothing_recorded(program, outcome, profiler, shared)
            _discard_recordings(Path(shared.folder))
        failure = _failure(program, outcome)
        try:
            self.traces.append(self._trace(keeper))
        except NsysanError as error:
            if failure:
                raise ProgramError(f"{failure}\n{error}") from error
            raise
        if failure:
            trace = str(self.traces[-1])
            raise ProgramError(
                f"{failure} What was recorded is in {trace}.\n"
                f"Next: nsysan diagnose {shlex.quote(trace)}"
            )

    def _profiler(self, program: Program, shared: StateFile) -> ProfilerRun:
        if self.nsys is None:
            return TorchRun(shared)
        output = Path(shared.folder, "capture")
        arguments = profile_arguments(self.options, output, self.offered, program.has_ranks)
        command = [str(self.nsys), *arguments, "--", *launcher(shared), *program.command]
        return NsysRun(command, shared)

    def _trace(self, keeper: "_Keeper") -> Path:
        """The file to analyse, which for nsys has to be exported first."""
        kept = keeper.files[0]
        if kept.suffix == ".qdstrm":
            raise NsysanError(
                "nsys recorded the run but could not import it. "
                f"{(self.nsys and importer_fault(self.nsys)) or 'Its importer failed.'}\n"
                f"The raw recording is kept as {kept}. Once the importer works, convert it:\n"
                f"  {import_command(kept, self.nsys)}"
            )
        if keeper.trace is None or not keeper.trace.exists():
            trace = kept if self.nsys is None else kept.with_suffix(".sqlite")
            if self.nsys:
                try:
                    with progress.stage("Exporting the report"):
                        export_sqlite(kept, trace, self.nsys)
                except NsysanError as error:
                    raise NsysanError(f"{error}\nThe report is kept as {kept}.") from error
            keeper.trace = trace
            written = [str(file) for file in dict.fromkeys([*keeper.files, trace])]
            self.say(f"Wrote {' and '.join(written)}")
            if len(keeper.files) > 1:
                self.say(f"For all its ranks: nsysan ranks {shlex.join(written)}")
        return keeper.trace

    def _nothing_recorded(
        self, program: Program, outcome: Outcome, profiler: ProfilerRun, shared: StateFile
    ) -> NsysanError:
        if failure := _failure(program, outcome):
            return ProgramError(f"{failure} No trace was written.")
        if self.nsys is None:
            state = shared.read()
            why = (
                "did not import torch in a Python 3.9+ that reads PYTHONPATH"
                if not state.saw_torch
                else "ended before its warm-up did, or has a profiler of its own"
                if state.saw_steps
                else "has no DataLoader fetches or optimizer steps"
            )
            return NsysanError(
                f"PyTorch Profiler recorded nothing: {program.name} {why}. "
                "With nsys, `profile` records such a program whole."
            )
        if not self.options.hook and not self.options.whole:
            return NsysanError(
                f"nsys wrote no report: with --no-hook, {program.name} has to call "
                "cudaProfilerStart itself. Add --whole to record all of it."
            )
        return NsysanError(
            f"nsys wrote no report. Try `nsysan doctor`, or --whole.{profiler.said()}"
        )


class _Keeper:
    """Puts a recording where it was asked for, or else wherever there is room."""

    def __init__(self, stem: Path, repeat: int | None, say: Say) -> None:
        self._stem, self._repeat, self._say = stem, repeat, say
        self.files: list[Path] = []
        self.trace: Path | None = None

    def keep(self, files: Files) -> None:
        """Again after the job's end, since it may have wiped the folder."""
        if not files or (self.files and all(map(os.path.exists, self.files))):
            return
        stem, repeat, self.trace = self._stem, self._repeat, None
        target = stem if repeat is None else stem / f"run-{repeat}"
        try:
            self._copy(files, target)
        except NsysanError as error:
            self._keep_elsewhere(files, error.__cause__)
            return
        # Only now may --force cost the earlier run its files.
        remove_run(target, but=self.files)
        if repeat == 1:
            remove_repeats(stem, but=self.files)
            with_ending(stem, ".html").unlink(missing_ok=True)

    def _keep_elsewhere(self, files: Files, cause: BaseException | None) -> None:
        problem = f"Cannot write in {self._stem.parent}: {getattr(cause, 'strerror', cause)}."
        for place in (os.curdir, None):
            folder = None
            try:
                folder = Path(tempfile.mkdtemp(prefix="nsysan-kept-", dir=place))
                self._copy(files, folder / self._stem.name)
            except (OSError, NsysanError):
                if folder:
                    shutil.rmtree(folder, ignore_errors=True)
            else:
                self._say(f"{problem} The recording is kept in {folder}.")
                return
        raise NsysanError(problem)

    def _copy(self, files: Files, target: Path) -> None:
        for ending, source in files.items():
            with atomic(with_ending(target, ending)) as draft:
                try:
                    os.link(source, draft)  # needs no room
                except OSError:
                    shutil.copyfile(source, draft)
        self.files = [with_ending(target, ending) for ending in files]


def _discard_recordings(folder: Path) -> None:
    for pattern in ("*.nsys-rep", "*.qdstrm", "*.trace"):
        for file in folder.glob(pattern):
            file.unlink()


def _failure(program: Program, outcome: Outcome) -> str | None:
    if outcome.interrupted:
        return f"{program.name} was interrupted."
    return outcome.failure and f"{program.name} {outcome.failure}."
