"""The command table."""

import atexit
import gc
from typing import Annotated, Any

import typer

from nsysan._cli import boundary
from nsysan._cli.compare import compare
from nsysan._cli.demo import demo
from nsysan._cli.diagnose import diagnose
from nsysan._cli.doctor import doctor
from nsysan._cli.export import export
from nsysan._cli.gaps import gaps
from nsysan._cli.kernels import kernels
from nsysan._cli.overlap import overlap
from nsysan._cli.predict import PredictCommand, predict
from nsysan._cli.profile import ProfileCommand, profile
from nsysan._cli.ranks import ranks
from nsysan._cli.report import report
from nsysan._cli.steps import steps
from nsysan._cli.tune import TuneCommand, tune
from nsysan._version import VERSION

app = typer.Typer(
    cls=boundary.Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_CLASSES: dict[object, Any] = {profile: ProfileCommand, tune: TuneCommand, predict: PredictCommand}
_ANALYSES = (diagnose, report, predict, compare, ranks, kernels, gaps, overlap, steps)
for _command in (demo, profile, tune, *_ANALYSES, export, doctor):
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
    boundary.run(lambda: app(prog_name="nsysan"))
