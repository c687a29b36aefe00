"""Register as `app.command(cls=ProfileCommand)(profile)`: the class keeps what follows `--`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

if TYPE_CHECKING:
    from nsysan._capture.recorder import Recorder

_REST = "nsysan.rest"


class ProfileCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_REST] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS] SCRIPT.py... [-- ARGS] | -- COMMAND"]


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
        int | None, typer.Option(min=1, metavar="N", help="Steps to capture.  [default: 20]")
    ] = None,
    stop_after_capture: Annotated[
        bool, typer.Option("--stop-after-capture", help="End the job once the trace is safe.")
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

    from nsysan._capture.locate import find_nsys
    from nsysan._capture.names import reserve, with_ending
    from nsysan._capture.options import RecordOptions
    from nsysan._capture.programs import programs
    from nsysan._capture.recorder import Recorder
    from nsysan._render.console import say

    options = RecordOptions(
        not no_hook, whole, warmup, steps, stop_after_capture, tuple(nsys_arg or ())
    )
    todo = programs(scripts or [], context.meta[_REST], python)
    recorder = Recorder(find_nsys(nsys), options, say)
    with ExitStack() as held:
        stems = [
            held.enter_context(reserve(output, program.name, force=force, repeats=bool(repeat)))
            for program in todo
        ]
        page = stems[0]
        if len(todo) > 1:
            page = held.enter_context(reserve(output, "comparison", force=force))
        try:
            # Taking turns spreads a drift in the machine's speed over all the scripts.
            for number in range(1, repeat + 1) if repeat else [None]:
                for program, stem in zip(todo, stems, strict=True):
                    count = f" (run {number} of {repeat})" if repeat else ""
                    say(f"Recording {shlex.join(program.command)}{count}")
                    recorder.run(program, stem, number)
        finally:
            _warn_of_secrets(recorder)
        traces = stems if repeat and len(todo) > 1 else recorder.traces
        _conclude(traces, with_ending(page, ".html"), open_browser=open_browser)


def _warn_of_secrets(recorder: "Recorder") -> None:
    import shlex

    from nsysan._render.console import say

    if recorder.traces:
        secrets = (
            "the command line, paths and host names"
            if "--discard-environment" in recorder.offered
            else "the program's whole environment, tokens included"
        )
        say(
            f"These files hold {secrets}.\n"
            f"To share a trace: nsysan export --scrub {shlex.quote(str(recorder.traces[0]))}",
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
