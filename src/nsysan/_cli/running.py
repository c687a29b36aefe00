"""What the commands that run a program share."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nsysan._base.errors import NsysanError
from nsysan._base.redact import Redactor

if TYPE_CHECKING:
    from nsysan._capture.programs import Program

_REST = "nsysan.rest"


class RunningCommand(click.Command):
    """Keeps what follows `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_REST] = args[cut + 1 :]
        try:
            return super().parse_args(ctx, args[:cut])
        except click.NoSuchOption as error:
            hint = _where_arguments_go(ctx.command_path, args[:cut], error.option_name)
            raise click.UsageError(error.message.rstrip(".") + hint, ctx) from error

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGS] | -- COMMAND"]


def given_programs(scripts: Sequence[Path], python: str | None) -> list["Program"]:
    from nsysan._capture.programs import programs

    context = click.get_current_context()
    if sys.platform != "linux":
        raise NsysanError("Running a job needs Linux. Run nsys yourself, then `nsysan diagnose`.")
    try:
        return programs(list(scripts), context.meta[_REST], python)
    except NsysanError as error:
        raise NsysanError(str(error).replace("nsysan profile", context.command_path)) from error


def shown(program: "Program") -> str:
    return shlex.join(Redactor.of_job(program.command).command(program.command))


def _where_arguments_go(command: str, args: list[str], unknown: str) -> str:
    args = Redactor.of_job(args).command(args)
    at = next((n for n, word in enumerate(args) if word.startswith(unknown)), len(args))
    if not any(word.endswith(".py") for word in args[:at]):
        return ". A whole command goes after `--`."
    line = shlex.join([*args[:at], "--", *args[at:]])
    return f". The script's own arguments go after `--`: {command} {line}"
