"""The command table."""

import atexit
import gc

import click

from nsysan._cli import boundary
from nsysan._cli.compare import compare
from nsysan._cli.demo import demo
from nsysan._cli.diagnose import diagnose
from nsysan._cli.doctor import doctor
from nsysan._cli.export import export
from nsysan._cli.gaps import gaps
from nsysan._cli.kernels import kernels
from nsysan._cli.overlap import overlap
from nsysan._cli.predict import predict
from nsysan._cli.profile import profile
from nsysan._cli.ranks import ranks
from nsysan._cli.report import report
from nsysan._cli.steps import steps
from nsysan._cli.tune import tune
from nsysan._version import VERSION

app = boundary.Commands(
    help="Why is my GPU not computing, and what would each fix buy? Start with `nsysan demo`.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(VERSION, message="nsysan %(version)s")(app)
_ANALYSES = (diagnose, report, predict, compare, ranks, kernels, gaps, overlap, steps)
for _command in (demo, profile, tune, *_ANALYSES, export, doctor):
    app.add_command(_command)


def main() -> None:
    # Imports make many objects and no garbage; scanning them is a sixth of a short run.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    boundary.run(lambda: app(prog_name="nsysan"))
