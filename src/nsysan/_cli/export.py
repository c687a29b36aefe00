from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from nsysan._formats.format import Format


class Target(StrEnum):
    sqlite = "sqlite"
    perfetto = "perfetto"


def export(
    trace: Annotated[Path, typer.Argument(metavar="TRACE", help="The trace to convert.")],
    to: Annotated[Target, typer.Option(help="The format to write.")] = Target.sqlite,
    scrub: Annotated[
        bool,
        typer.Option("--scrub", help="Leave out the environment, arguments, paths and names."),
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="[default: named after TRACE, in this folder]"
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    nsys: Annotated[str | None, typer.Option(metavar="PATH", help="The nsys to use.")] = None,
) -> None:
    """Convert a trace to SQLite or Perfetto, or make a copy that is safe to share."""
    import shlex

    from nsysan._base.errors import NsysanError
    from nsysan._formats.registry import sniff, stem
    from nsysan._render.console import say

    if scrub and to is not Target.sqlite:
        raise NsysanError("--scrub writes SQLite. Scrub first, then convert the scrubbed file.")
    kind = sniff(trace)
    ending = (
        ".scrubbed.sqlite" if scrub else ".sqlite" if to is Target.sqlite else ".perfetto.json.gz"
    )
    name = stem(trace.name) + ending
    target = output / name if output and output.is_dir() else output or Path(name)
    if to is Target.sqlite and not kind.scrub:
        raise NsysanError(f"{trace} is neither an nsys report nor its SQLite export.")
    if to is Target.sqlite and not (kind.convert or scrub):
        raise NsysanError(f"{trace} is SQLite already. Did you mean --scrub or --to perfetto?")
    if target.exists():
        if target.samefile(trace):
            raise NsysanError(f"{target} is the trace itself. Choose another name with -o.")
        if not target.is_file():
            raise NsysanError(f"{target} is not a plain file. Choose another name with -o.")
        if not force:
            raise NsysanError(
                f"{target} exists. Replace it with --force, or choose a name with -o."
            )

    quoted = shlex.quote(str(target))
    if to is Target.perfetto:
        from nsysan._session.report import write_perfetto

        write_perfetto(trace, target, nsys)
        say(f"Wrote {target}. Open it at https://ui.perfetto.dev")
    elif scrub:
        _scrub(trace, kind, target, nsys)
        say(f"Wrote {target} without environment, arguments, output, paths, user and host names.")
        say("It still names your kernels, NVTX ranges and marked source lines.")
    elif kind.convert:
        kind.convert(trace, target, nsys)
        say(f"Wrote {target}. Next: nsysan diagnose {quoted}")
        say(
            "It holds no environment, but paths, arguments and names. "
            f"To share it: nsysan export --scrub {quoted}"
        )


def _scrub(trace: Path, kind: "Format", target: Path, nsys: str | None) -> None:
    import tempfile

    assert kind.scrub
    with tempfile.TemporaryDirectory(prefix="nsysan-") as temp:
        if kind.convert:
            kind.convert(trace, trace := Path(temp, "whole.sqlite"), nsys)
        kind.scrub(trace, target)
