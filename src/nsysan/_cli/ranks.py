from pathlib import Path
from typing import Annotated

import typer

import nsysan
from nsysan._cli import flags, output


@flags.sharing(form=flags.form, view=flags.view)
def ranks(
    traces: Annotated[
        list[Path],
        typer.Argument(
            metavar="TRACE...|FOLDER", help="One trace of all ranks, or a trace for each."
        ),
    ],
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML report.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", help="Local processes.  [default: one a core, memory allowing]"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Analyse on this Dask cluster instead.")
    ] = None,
    *,
    form: output.Form,
    view: flags.View,
) -> None:
    """A distributed job: who waits for whom."""
    from nsysan._render.console import say
    from nsysan._render.terminal.ranks import show

    if report is not None:
        from nsysan._session.report import check_target, write_ranks_report

        check_target(report)  # now, not after the analysis
        view["shared"] = True
    result = nsysan.ranks(*traces, jobs=jobs, scheduler=scheduler, **view)
    output.emit(result, form, lambda: show(result), then=_next(result, traces))
    if report is not None:
        write_ranks_report(result, report)
        say(f"Wrote {report}")


def _next(result: "nsysan.Ranks", traces: list[Path]) -> str | None:
    """Diagnose the straggler or, as the ranks are then alike, the first."""
    from nsysan._formats.folders import rank_files

    chosen = result.straggler or result.ranks[0]
    files, _ = rank_files(traces)
    found = [path for path in files.values() if path.name == chosen.file]
    if len(found) != 1:
        return None
    here = Path.cwd()
    path = found[0].relative_to(here) if found[0].is_relative_to(here) else found[0]
    return output.command("diagnose", path)
