"""Register as `app.command(cls=TuneCommand)(tune)`: the class keeps what follows `--`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nsysan._base.errors import NsysanError
from nsysan._cli import flags
from nsysan._cli.output import Form, emit
from nsysan._cli.profile import REST, ProfileCommand


class TuneCommand(ProfileCommand):
    """Lets one --allow take several words, and lists them only in the help, as they load numpy."""

    scripts = "SCRIPT.py"

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own: list[str] = []
        for word in args:
            more = own[-2:-1] == ["--allow"] and word.isidentifier() and "--" not in own
            own += ["--allow", word] if more else [word]
        return super().parse_args(ctx, own)

    def get_help(self, ctx: Any) -> str:
        from nsysan._analysis.fixes.registry import PERMITS

        self.epilog = f"--allow takes {', '.join(PERMITS)}, or all."
        return super().get_help(ctx)


@flags.sharing(form=flags.form)
def tune(
    context: typer.Context,
    form: Form,
    script: Annotated[Path | None, typer.Argument(metavar="SCRIPT.py")] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="ID...", help="Also try these fixes, which change numerics."),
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
    from nsysan._capture.programs import own_rank, programs
    from nsysan._render.console import say
    from nsysan._render.terminal.tune import show
    from nsysan._session.report import write_tuning_report
    from nsysan._tune import tuning
    from nsysan._tune.choice import allowed_fixes
    from nsysan._tune.trials import MOST_RUNS

    allowed = allowed_fixes(allow or ())
    if own_rank() is not None:
        raise NsysanError("This is one of several ranks. Tune the job as a single process.")
    if nsys:
        find_nsys(nsys)
    try:
        (program,) = programs([script] if script else [], context.meta[REST], python)
    except NsysanError as error:
        raise NsysanError(str(error).replace("nsysan profile", "nsysan tune")) from error
    outputs = Outputs(output, TUNING, force=force)
    outputs.expect(program.name)
    say(
        f"Tuning {shlex.join(Redactor.of_job(program.command).command(program.command))}\n"
        f"This runs it about {'20' if allow else '10'} times (at most {MOST_RUNS}, within "
        f"{budget:g} min), each time for a few seconds of steps."
        + "\nWhatever it writes, deletes or uploads, it will each time."
        * no_isolation
    )
    if not yes and sys.stdin and sys.stdin.isatty() and not typer.confirm("Start?", err=True):
        raise typer.Exit(1)
    result, stem, root = tuning.tune(
        program,
        outputs,
        allowed=allowed,
        permissions=Permissions(allow_network, no_isolation),
        budget_s=60 * budget,
        nsys=nsys,
        say=say,
    )
    then = result.patch and shlex.join(["git", "apply", os.path.join(".", result.patch)])
    steps = [then] if then and Path.cwd().resolve() == root else []
    steps += [f"{result.command} {shlex.join(result.arguments)}"] * bool(result.arguments)
    emit(result, form, lambda: show(result), then=" && ".join(steps) or None)
    write_tuning_report(result, page := outputs.free(stem, ".tune.html"))
    say(f"Report: {page}")
    if result.stopped == "interrupted":
        raise typer.Exit(130)
