"""Register as `app.command(cls=ProfileCommand)(profile)`: the class keeps what follows `--`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

if TYPE_CHECKING:
    from nsysan._capture.options import RecordOptions
    from nsysan._capture.programs import Program
    from nsysan._capture.recorder import Recorder

_REST = "nsysan.rest"


class Profiler(StrEnum):
    nsys = "nsys"
    torch = "torch"


class ProfileCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_REST] = args[cut + 1 :]
        try:
            return super().parse_args(ctx, args[:cut])
        except Exception as error:
            unknown = getattr(error, "option_name", None)  # typer does not export the class
            if unknown and hasattr(error, "possibilities") and hasattr(error, "message"):
                error.possibilities = None
                error.message += _where_arguments_go(ctx.command_path, args[:cut], unknown)
            raise

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS] SCRIPT.py... [-- ARGS] | -- COMMAND"]


def _where_arguments_go(command: str, args: list[str], unknown: str) -> str:
    import shlex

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
        Profiler, typer.Option(help="torch is PyTorch Profiler, for a machine without nsys.")
    ] = Profiler.nsys,
    nsys: Annotated[str | None, typer.Option(metavar="PATH", help="The nsys to use.")] = None,
    nsys_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="OPTION", help="One more option for `nsys profile`, as --name=value."),
    ] = None,
) -> None:
    """Record an unedited program, then diagnose it and write a report."""
    import shlex
    import sys
    from contextlib import ExitStack

    from nsysan._base.errors import NsysanError

    if sys.platform != "linux":
        raise NsysanError("Recording needs Linux. Run nsys yourself, then `nsysan diagnose`.")

    from nsysan._capture.names import reserve, with_ending
    from nsysan._capture.options import RecordOptions
    from nsysan._capture.programs import programs
    from nsysan._capture.recorder import Recorder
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
    )
    todo = programs(scripts or [], context.meta[_REST], python)
    recorder = Recorder(
        _find_nsys(nsys) if profiler is Profiler.nsys else None, options, say, _preload
    )
    with ExitStack() as held:
        stems = [
            held.enter_context(reserve(output, program.name, force=force, repeats=bool(repeat)))
            for program in todo
        ]
        page, concluded = stems[0], []
        if calibrate:
            todo = [_calibrated(program, options) for program in todo]

        def conclude(traces: list[Path]) -> None:
            # The page goes where the trace went, if that could not be where it was asked for.
            moved = not repeat and traces[0].parent != page.parent
            stem = traces[0].parent / page.name if moved else page
            _caution(recorder, traces[0] if not recorder.traces else recorder.traces[0])
            _conclude(traces, with_ending(stem, ".html"), open_browser=open_browser)
            concluded.append(with_ending(stem, ".html"))

        def conclude_early(trace: Path, ending: bool) -> None:
            # In a file or a pipe, a verdict would break into the job's own output.
            if ending or sys.stdout.isatty():
                conclude([trace])
                sys.stdout.flush()

        if len(todo) == 1 and not repeat:
            recorder.on_early_trace = conclude_early
        if len(todo) > 1:
            page = held.enter_context(reserve(output, "comparison", force=force))
        try:
            # Taking turns spreads a drift in the machine's speed over all the scripts.
            for number in range(1, repeat + 1) if repeat else [None]:
                for program, stem in zip(todo, stems, strict=True):
                    count = f" (run {number} of {repeat})" if repeat else ""
                    say(f"Recording {shlex.join(program.command)}{count}")
                    recorder.run(program, stem, number)
        except NsysanError:
            if recorder.traces:
                _caution(recorder, recorder.traces[0])
            raise
        if not (concluded and concluded[0].exists()):
            conclude(stems if repeat and len(todo) > 1 else recorder.traces)
        elif not stop_after_capture:
            say(f"The job has ended. The verdict is above, and in {concluded[0]}")


def _calibrated(program: "Program", options: "RecordOptions") -> "Program":
    from dataclasses import replace

    from nsysan._capture.record import DEFAULT_STEPS, DEFAULT_WARMUP
    from nsysan._render.console import say
    from nsysan._tune.calibration import time_unprofiled

    warmup = DEFAULT_WARMUP if options.warmup is None else options.warmup
    rate = time_unprofiled(program.command, warmup, options.steps or DEFAULT_STEPS, say)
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


def _caution(recorder: "Recorder", trace: Path) -> None:
    import shlex

    from nsysan._render.console import say

    if recorder.warned:
        return
    recorder.warned = True
    if recorder.nsys is None:
        say(
            "PyTorch Profiler slows each operator, so the host looks slower than it is. nsys costs "
            "less, and adds the Python lines and system calls behind host time."
        )
        return
    secrets = (
        "the command line, paths and host names"
        if "--discard-environment" in recorder.offered
        else "the program's whole environment, tokens included"
    )
    say(
        f"These files hold {secrets}.\n"
        f"To share a trace: nsysan export --scrub {shlex.quote(str(trace))}",
        "yellow",
    )


def _conclude(traces: list[Path], page: Path, *, open_browser: bool) -> None:
    from nsysan._base.errors import NsysanError
    from nsysan._cli.report import conclude

    try:
        conclude(traces, page, open_browser=open_browser)
    except NsysanError as error:
        kept = ", ".join(map(str, traces))
        raise NsysanError(f"{error}\nThe recording is kept: {kept}") from error
