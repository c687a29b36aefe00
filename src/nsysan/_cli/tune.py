import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from nsysan._base.errors import NsysanError
from nsysan._cli import flags
from nsysan._cli.output import Form, emit
from nsysan._cli.running import RunningCommand, given_programs, shown

_HOSTS = re.compile(r"--(nnodes|num[-_]machines)[= ](\d+:)?([2-9]|\d\d)")


class TuneCommand(RunningCommand):
    """Lets one --allow take several words, and lists them only in the help, as they load numpy."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own: list[str] = []
        for word in args:
            more = own[-2:-1] == ["--allow"] and word.isidentifier() and "--" not in own
            own += ["--allow", word] if more else [word]
        return super().parse_args(ctx, own)

    def get_help(self, ctx: click.Context) -> str:
        from nsysan._analysis.fixes.registry import PERMITS

        self.epilog = f"--allow takes {', '.join(PERMITS)}, or all."
        return super().get_help(ctx)


@click.command(cls=TuneCommand)
@click.argument("script", metavar="SCRIPT.py", type=Path, required=False)
@click.option("--allow", multiple=True, metavar="ID...", help="Also fixes that change numerics.")
@flags.number(
    "--budget",
    type=click.FloatRange(0.01),
    default=15,
    metavar="MINUTES",
    help="The time that it may take.  [default: 15]",
)
@flags.switch("--yes", "-y", help="Start without asking.")
@flags.running
@flags.form
def tune(
    script: Path | None, allow: tuple[str, ...], budget: float, form: Form, **given: Any
) -> None:
    """Try fixes on an unedited program, keep those that pay, and write them as a patch."""
    (program,) = given_programs([script] if script else [], given["python"])

    from nsysan._capture.launch import Permissions
    from nsysan._capture.locate import find_nsys
    from nsysan._capture.names import TUNING, Outputs
    from nsysan._capture.programs import own_rank
    from nsysan._render.console import say
    from nsysan._render.terminal.tune import show
    from nsysan._session.report import write_tuning_report
    from nsysan._tune import tuning
    from nsysan._tune.choice import allowed_fixes
    from nsysan._tune.trials import MOST_RUNS

    allowed = allowed_fixes(allow)
    if own_rank() is not None:
        raise NsysanError("This is one of several ranks. Run `nsysan tune -- torchrun ...` once.")
    if _HOSTS.search(" ".join(program.command)):
        raise NsysanError("This job has several hosts. Tune it with the ranks of one.")
    nsys = given["nsys"] and str(find_nsys(given["nsys"]))
    waived = Permissions(given["allow_network"], given["no_isolation"])
    outputs = Outputs(given["output"], TUNING, force=given["force"])
    outputs.expect(program.name)
    say(
        f"Tuning {shown(program)}\n"
        f"This runs it about {'20' if allow else '10'} times (at most {MOST_RUNS}, within "
        f"{budget:g} min), each time for a few seconds of steps."
        + "\nWhatever it writes, deletes or uploads, it will each time."
        * waived.no_isolation
    )
    if not given["yes"] and sys.stdin and sys.stdin.isatty():
        click.confirm("Start?", err=True, abort=True)
    tuned = tuning.tune(program, outputs, allowed, waived, 60 * budget, nsys, say)
    result, stem, root, profiles = tuned
    then = result.patch and shlex.join(["git", "apply", os.path.join(".", result.patch)])
    steps = [then] if then and Path.cwd().resolve() == root else []
    steps += [f"{result.command} {shlex.join(result.arguments)}"] * bool(result.arguments)
    emit(result, form, lambda: show(result), then=" && ".join(steps) or None)
    write_tuning_report(result, page := outputs.free(stem, ".tune.html"), profiles)
    say(f"Report: {page}")
    if result.stopped == "interrupted":
        raise SystemExit(130)
