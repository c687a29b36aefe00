"""Register as `app.command(cls=ProfileCommand)(profile)`: the class keeps what follows `--`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from nsysan._cli import flags

if TYPE_CHECKING:
    from nsysan._capture.launch import Permissions
    from nsysan._capture.options import RecordOptions
    from nsysan._capture.programs import Program

REST = "nsysan.rest"
_TORCH_COSTS = (
    "PyTorch Profiler slows each operator, so the host looks slower than it is. nsys costs less, "
    "and adds the Python lines and system calls behind host time."
)


class ProfilerName(StrEnum):
    nsys = "nsys"
    torch = "torch"


class ProfileCommand(TyperCommand):
    scripts = "SCRIPT.py..."

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[REST] = args[cut + 1 :]
        try:
            return super().parse_args(ctx, args[:cut])
        except Exception as error:
            unknown = getattr(error, "option_name", None)  # typer does not export the class
            if unknown and hasattr(error, "possibilities") and hasattr(error, "message"):
                error.possibilities = None
                error.message += _where_arguments_go(ctx.command_path, args[:cut], unknown)
            raise

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [f"[OPTIONS] {self.scripts} [-- ARGS] | -- COMMAND"]


def _where_arguments_go(command: str, args: list[str], unknown: str) -> str:
    import shlex

    from nsysan._base.redact import Redactor

    args = Redactor.of_job(args).command(args)
    at = next((n for n, word in enumerate(args) if word.startswith(unknown)), len(args))
    if not any(word.endswith(".py") for word in args[:at]):
        return ". A whole command goes after `--`."
    line = shlex.join([*args[:at], "--", *args[at:]])
    return f". The script's own arguments go after `--`: {command} {line}"


def profile(
    context: typer.Context,
    scripts: Annotated[
        list[Path] | None,
        typer.Argument(metavar="SCRIPT.py...", help="Run in turn; several are compared."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the files go.")
    ] = Path("."),
    force: Annotated[
        bool, typer.Option("--force", help="Replace an earlier run, rather than write NAME-2.")
    ] = False,
    warmup: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Steps to skip.  [default: 10]")
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Steps to capture.  [default: 20 or more, for a second and three loader queues]",
        ),
    ] = None,
    stop_after_capture: Annotated[
        bool, typer.Option("--stop-after-capture", help="End the job once the trace is safe.")
    ] = False,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="First time the job without a profiler.")
    ] = False,
    allow_network: flags.AllowNetwork = False,
    no_isolation: flags.NoIsolation = False,
    keep_report: Annotated[
        bool, typer.Option("--keep-report", help="Keep the .nsys-rep even if it holds a secret.")
    ] = False,
    whole: Annotated[
        bool, typer.Option("--whole", help="Record the program from start to end.")
    ] = False,
    no_hook: Annotated[
        bool,
        typer.Option("--no-hook", help="Mark nothing; the program calls cudaProfilerStart."),
    ] = False,
    repeat: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Record N runs into NAME/, for `nsysan compare`."),
    ] = None,
    open_browser: Annotated[
        bool, typer.Option("--open", help="Open the report in a browser.")
    ] = False,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Runs the scripts.  [default: python on PATH]"),
    ] = None,
    profiler: Annotated[
        ProfilerName, typer.Option(help="torch is PyTorch Profiler, for a machine without nsys.")
    ] = ProfilerName.nsys,
    nsys: Annotated[str | None, typer.Option(metavar="PATH", help="The nsys to use.")] = None,
    nsys_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="OPTION", help="One more option for `nsys profile`, as --name=value."),
    ] = None,
) -> None:
    """Record an unedited program, then diagnose it and write a report."""
    import shlex
    import sys

    from nsysan._base.errors import NsysanError

    if sys.platform != "linux":
        raise NsysanError("Recording needs Linux. Run nsys yourself, then `nsysan diagnose`.")

    from nsysan._analysis.frameworks.registry import PACKAGES
    from nsysan._base.redact import Redactor
    from nsysan._capture.launch import Permissions
    from nsysan._capture.names import RECORDING, Outputs
    from nsysan._capture.options import RecordOptions
    from nsysan._capture.programs import programs
    from nsysan._capture.recorder import Recorder
    from nsysan._formats.nsys.cleaning import export_report
    from nsysan._render.console import say

    options = RecordOptions(
        hook=not no_hook,
        whole=whole,
        warmup=warmup,
        steps=steps,
        stop_after_capture=stop_after_capture,
        nsys_args=tuple(nsys_arg or ()),
        profiler=profiler.value,
        calibrate=calibrate,
        keep_report=keep_report,
        libraries=PACKAGES,
    )
    todo = programs(scripts or [], context.meta[REST], python)
    if (allow_network or no_isolation) and not calibrate:
        raise NsysanError("--allow-network and --no-isolation are for the run of --calibrate.")
    found = _find_nsys(nsys) if profiler is ProfilerName.nsys else None
    outputs = Outputs(output, RECORDING, force=force)
    for name in {*(program.name for program in todo), "comparison"}:
        outputs.expect(name)
    recorder = Recorder(found, options, outputs, export_report, say, _preload)
    if calibrate:
        todo = [_calibrated(p, options, Permissions(allow_network, no_isolation)) for p in todo]
    pages: list[Path] = []

    def conclude(traces: list[Path], stem: Path) -> None:
        if found is None and not pages:
            say(_TORCH_COSTS)
        page = outputs.free(stem, ".html")
        _conclude(traces, page, open_browser=open_browser)
        outputs.wrote(page)
        pages.append(page)

    def conclude_early(trace: Path, stem: Path, ending: bool) -> None:
        # In a file or a pipe, a verdict would break into the job's own output.
        if ending or sys.stdout.isatty():
            conclude([trace], stem)
            sys.stdout.flush()

    if len(todo) == 1 and not repeat:
        recorder.on_early_trace = conclude_early
    stems = [outputs.repeats(p.name) if repeat else output / p.name for p in todo]
    # Taking turns spreads a drift in the machine's speed over all the scripts.
    for number in range(1, (repeat or 1) + 1):
        for at, program in enumerate(todo):
            shown = shlex.join(Redactor.of_job(program.command).command(program.command))
            say(f"Recording {shown}" + (f" (run {number} of {repeat})" if repeat else ""))
            if repeat:
                recorder.run(program, stems[at] / f"run-{number}")
                outputs.give_up_repeats(stems[at])
            else:
                stems[at] = recorder.run(program, stems[at])
    if len(todo) > 1:
        conclude(stems if repeat else recorder.traces, stems[0].with_name("comparison"))
    elif not (pages and outputs.has(pages[0])):
        conclude(recorder.traces, stems[0])
    elif not stop_after_capture:
        say(f"The job has ended. The verdict is above, and in {pages[0]}")


def _calibrated(program: "Program", options: "RecordOptions", given: "Permissions") -> "Program":
    from dataclasses import replace

    from nsysan._capture.record import DEFAULT_STEPS, DEFAULT_WARMUP
    from nsysan._render.console import say
    from nsysan._tune.calibration import time_unprofiled

    warmup = DEFAULT_WARMUP if options.warmup is None else options.warmup
    rate = time_unprofiled(program.command, warmup, options.steps or DEFAULT_STEPS, given, say)
    return replace(program, unprofiled=rate)


def _preload() -> None:
    """Else these imports would stand between the last step and the verdict."""
    import nsysan._formats.nsys.reader
    import nsysan._session.report  # noqa: F401


def _find_nsys(given: str | None) -> Path:
    from nsysan._base.errors import NsysanError
    from nsysan._capture.locate import find_nsys

    try:
        return find_nsys(given)
    except NsysanError as error:
        raise NsysanError(f"{error}\nOr record with PyTorch Profiler: --profiler torch") from error


def _conclude(traces: list[Path], page: Path, *, open_browser: bool) -> None:
    from nsysan._base.errors import NsysanError
    from nsysan._cli.report import conclude

    try:
        conclude(traces, page, open_browser=open_browser)
    except NsysanError as error:
        kept = ", ".join(map(str, traces))
        raise NsysanError(f"{error}\nThe recording is kept: {kept}") from error
