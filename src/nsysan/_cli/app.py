"""The command table and the one error boundary."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated, Any, NoReturn

import typer

from nsysan._base.errors import NsysanError, ProgramError
from nsysan._cli.compare import compare
from nsysan._cli.demo import demo
from nsysan._cli.diagnose import diagnose
from nsysan._cli.doctor import doctor
from nsysan._cli.export import export
from nsysan._cli.gaps import gaps
from nsysan._cli.overlap import overlap
from nsysan._cli.predict import PredictCommand, predict
from nsysan._cli.profile import ProfileCommand, profile
from nsysan._cli.ranks import ranks
from nsysan._cli.report import report
from nsysan._cli.steps import steps
from nsysan._version import VERSION

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_CLASSES: dict[object, Any] = {profile: ProfileCommand, predict: PredictCommand}
_ANALYSES = (diagnose, report, predict, compare, ranks, gaps, overlap, steps)
for _command in (demo, profile, *_ANALYSES, export, doctor):
    app.command(cls=_CLASSES.get(_command))(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nsysan {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Why is my GPU not computing, and what would each fix buy? Start with `nsysan demo`."""


def main() -> None:
    # Imports make many objects and no garbage; scanning them is a sixth of a short run.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="nsysan")
    except ProgramError as error:
        _fail(str(error), 1)
    except NsysanError as error:
        _fail(str(error), 2)
    except MemoryError:
        _fail("Out of memory. Analyse a part of the trace with --window START:END.", 2)
    except OSError as error:
        # Python would try the failed stream again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail(f"{error.filename or 'Cannot write the output'}: {error.strerror or error}.", 2)


def _fail(message: str, code: int) -> NoReturn:
    from nsysan._render.console import say

    say(f"error: {message}", "red")
    sys.exit(code)
