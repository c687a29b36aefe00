from pathlib import Path

import click

from nsysan._cli import flags


@click.command()
@flags.trace
@click.option("--to", type=click.Choice(["sqlite", "perfetto"]), default="sqlite")
@flags.switch("--scrub", help="Leave out the arguments, paths and names.")
@flags.output(metavar="FILE", help="[default: named after TRACE, in this folder]")
@flags.switch("--force", help="Replace an existing file.")
@flags.nsys
def export(
    trace: Path, to: str, scrub: bool, output: Path | None, force: bool, nsys: str | None
) -> None:
    """Convert a trace to SQLite or Perfetto, or make a copy that is safe to share."""
    import shlex
    import tempfile

    from nsysan._base.errors import NsysanError
    from nsysan._formats.registry import sniff, stem
    from nsysan._render.console import say

    if scrub and to != "sqlite":
        raise NsysanError("--scrub writes SQLite. Scrub first, then convert the scrubbed file.")
    kind = sniff(trace)
    ending = ".scrubbed.sqlite" if scrub else ".sqlite" if to == "sqlite" else ".perfetto.json.gz"
    name = stem(trace.name) + ending
    target = output / name if output and output.is_dir() else output or Path(name)
    if to == "sqlite" and not kind.scrub:
        raise NsysanError(f"{trace} is neither an nsys report nor its SQLite export.")
    if to == "sqlite" and not (kind.convert or scrub):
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
    if to == "perfetto":
        from nsysan._session.report import write_perfetto

        write_perfetto(trace, target, nsys)
        say(f"Wrote {target}. Open it at https://ui.perfetto.dev")
    elif scrub and kind.scrub:
        with tempfile.TemporaryDirectory(prefix="nsysan-") as temp:
            if kind.convert:
                kind.convert(trace, trace := Path(temp, "whole.sqlite"), nsys)
            kind.scrub(trace, target)
        say(f"Wrote {target} without environment, arguments, output, paths, user and host names.")
        say("It still names your kernels, NVTX ranges and marked source lines.")
    elif kind.convert:
        kind.convert(trace, target, nsys)
        say(f"Wrote {target}. Next: nsysan diagnose {quoted}")
        say(
            "It holds no environment, but paths, arguments and names. "
            f"To share it: nsysan export --scrub {quoted}"
        )
