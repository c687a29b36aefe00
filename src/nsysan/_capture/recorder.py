"""Record programs in turn and leave their files in place."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nsysan._base.errors import NsysanError, ProgramError
from nsysan._capture.hook.state import StateFile
from nsysan._capture.job import Job
from nsysan._capture.keeper import Exporter, Keeper
from nsysan._capture.names import Outputs
from nsysan._capture.options import RecordOptions, profile_arguments
from nsysan._capture.profilers import NsysCrashed, NsysRun, ProfilerRun, TorchRun, launcher
from nsysan._capture.programs import Program
from nsysan._capture.record import JobEnd, Say, record, run_folder
from nsysan._capture.tool import nsys_flags, temp_space_fault

_RESTARTS = 4  # On a busy host, nsys 2025.3 may crash as it begins to sample the CPU.


@dataclass
class Recorder:
    #: None for PyTorch Profiler.
    nsys: Path | None
    options: RecordOptions
    outputs: Outputs
    export: Exporter
    say: Say
    #: Called while a job starts up, when nsysan has nothing else to do.
    on_start: Callable[[], None] = lambda: None
    #: Called if a trace is ready while its job still runs: its stem, and whether the job is ending.
    on_early_trace: Callable[[Path, Path, bool], None] = lambda trace, stem, ending: None
    #: The traces written so far.
    traces: list[Path] = field(default_factory=list)

    @cached_property
    def offered(self) -> frozenset[str]:
        return nsys_flags(self.nsys, "profile") if self.nsys else frozenset()

    def run(self, program: Program, stem: Path) -> Path:
        """Write the trace, a failed run's too. Returns the stem that it got: `stem`, if free."""
        if fault := temp_space_fault():
            self.say(fault)
        for _ in range(_RESTARTS):
            with suppress(NsysCrashed):
                return self._attempt(program, stem)
        return self._attempt(program, stem)

    def _attempt(self, program: Program, stem: Path) -> Path:
        how = self.nsys, self.export, program.command, self.options.keep_report
        keeper = Keeper(self.outputs, stem, *how, self.say)

        def meanwhile(job: Job) -> None:
            with suppress(NsysanError):  # It is tried again, and told, once the job has ended.
                self.on_early_trace(keeper.trace, keeper.stem, job.stopped)

        with run_folder(program, self.options, self.say) as shared:
            profiler = self._profiler(program, shared)
            outcome = record(
                profiler, program.command, shared, self.say, self.on_start, keeper.keep, meanwhile
            )
            if not keeper.files:
                raise self._nothing_recorded(program, outcome, profiler, shared)
            _discard_recordings(Path(shared.folder))
            failure = _failure(program, outcome, shared)
        if keeper.fault:
            raise ProgramError(f"{failure}\n{keeper.fault}") if failure else keeper.fault
        self.traces.append(keeper.trace)
        if self.nsys is None and len(keeper.files) > 1:
            self.say(f"For all its ranks: nsysan ranks {shlex.join(map(str, keeper.files))}")
        if failure:
            raise ProgramError(
                f"{failure} What was recorded is in {keeper.trace}.\n"
                f"Next: nsysan diagnose {shlex.quote(str(keeper.trace))}"
            )
        return keeper.stem

    def _profiler(self, program: Program, shared: StateFile) -> ProfilerRun:
        if self.nsys is None:
            return TorchRun(shared)
        output = Path(shared.folder, "capture")
        arguments = profile_arguments(self.options, output, self.offered, program.has_ranks)
        # Before 2025, nsys takes no `--` ahead of the command.
        return NsysRun([str(self.nsys), *arguments, *launcher(shared)], shared, program.command)

    def _nothing_recorded(
        self, program: Program, outcome: JobEnd, profiler: ProfilerRun, shared: StateFile
    ) -> NsysanError:
        if failure := _failure(program, outcome, shared):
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


def _discard_recordings(folder: Path) -> None:
    for pattern in ("*.nsys-rep", "*.qdstrm", "*.trace"):
        for file in folder.glob(pattern):
            file.unlink()


def _failure(program: Program, outcome: JobEnd, shared: StateFile) -> str | None:
    if outcome.interrupted:
        state = shared.read()
        early = state.hook and not (state.whole or state.captured)
        return f"{program.name} was interrupted{' before any step was captured' * early}."
    return outcome.failure and f"{program.name} {outcome.failure}."
