"""Register as `app.command(cls=TuneCommand)(tune)`: the class keeps what follows `--`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from nsysan._base.errors import NsysanError
from nsysan._cli import flags
from nsysan._cli.output import Form, emit

_REST = "nsysan.rest"
_RANKS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


class TuneCommand(TyperCommand):
    """Keeps what follows `--`, and lets one --allow take several words."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_REST] = args[cut + 1 :]
        own: list[str] = []
        for word in args[:cut]:
            more = own[-2:-1] == ["--allow"] and word.isidentifier()
            own += ["--allow", word] if more else [word]
        return super().parse_args(ctx, own)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS] SCRIPT.py [-- ARGS] | -- COMMAND"]


@flags.sharing(form=flags.form)
def tune(
    context: typer.Context,
    form: Form,
    script: Annotated[Path | None, typer.Argument(metavar="SCRIPT.py")] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID...",
            help="Also try fixes that change numerics: tf32, mixed_precision, channels_last, "
            "fused_optimizer, compile, or all.",
        ),
    ] = None,
    budget: Annotated[
        float, typer.Option(min=0.01, metavar="MINUTES", help="The time that it may take.")
    ] = 15,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Start without asking.")] = False,
    allow_network: flags.AllowNetwork = False,
    no_isolation: flags.NoIsolation = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the files go.")
    ] = Path("."),
    force: Annotated[
        bool, typer.Option("--force", help="Replace an earlier patch, rather than write NAME-2.")
    ] = False,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Runs the script.  [default: python on PATH]"),
    ] = None,
    nsys: Annotated[str | None, typer.Option(metavar="PATH", help="The nsys to use.")] = None,
) -> None:
    """Try fixes on an unedited program, keep those that pay, and write them as a patch."""
    import os
    import shlex
    import sys

    if sys.platform != "linux":
        raise NsysanError("Tuning needs Linux.")

    from nsysan._base.redact import Redactor
    from nsysan._capture.launch import Permissions
    from nsysan._capture.locate import find_nsys
    from nsysan._capture.names import TUNING, Outputs
    from nsysan._capture.programs import programs
    from nsysan._render.console import say
    from nsysan._render.terminal.tune import show
    from nsysan._session.report import write_tuning_report
    from nsysan._tune import tuning
    from nsysan._tune.switches import permits
    from nsysan._tune.trials import MOST_RUNS

    allowed = permits(allow or ())
    if any(os.environ.get(name, "1") != "1" for name in _RANKS):
        raise NsysanError("This is one of several ranks. Tune the job as a single process.")
    if nsys:
        find_nsys(nsys)
    try:
        (program,) = programs([script] if script else [], context.meta[_REST], python)
    except NsysanError as error:
        raise NsysanError(str(error).replace("nsysan profile", "nsysan tune")) from error
    outputs = Outputs(output, TUNING, force=force)
    outputs.expect(program.name)
    say(
        f"Tuning {shlex.join(Redactor.of_job(program.command).command(program.command))}\n"
        f"This runs it about {'20' if allowed else '10'} times (at most {MOST_RUNS}, within "
        f"{budget:g} min), each time for a few seconds of steps."
        + "\nWhatever it writes, deletes or uploads, it will each time."
        * no_isolation
    )
    if not yes and sys.stdin and sys.stdin.isatty() and not typer.confirm("Start?", err=True):
        raise typer.Exit(1)
    result, stem = tuning.tune(
        program,
        outputs,
        allowed=allowed,
        permissions=Permissions(allow_network, no_isolation),
        budget_s=60 * budget,
        nsys=nsys,
        say=say,
    )
    then = result.patch and shlex.join(["git", "apply", os.path.join(".", result.patch)])
    elsewhere = any(warning.id == "patch_folder" for warning in result.warnings)
    emit(result, form, lambda: show(result), then=None if elsewhere else then)
    write_tuning_report(result, page := outputs.free(stem, ".tune.html"))
    say(f"Report: {page}")
    if result.stopped == "interrupted":
        raise typer.Exit(130)
