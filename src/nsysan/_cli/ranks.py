from pathlib import Path
from typing import Any

import click

import nsysan
from nsysan._cli import flags, output


@click.command()
@flags.traces
@click.option("--report", type=Path, metavar="FILE", help="Also write an HTML report.")
@flags.count("--jobs", type=int, help="Local processes.  [default: one a core, memory allowing]")
@click.option("--scheduler", metavar="ADDRESS", help="Analyse on this Dask cluster instead.")
@flags.form
@flags.view
def ranks(
    traces: tuple[Path, ...],
    report: Path | None,
    jobs: int | None,
    scheduler: str | None,
    form: output.Form,
    **view: Any,
) -> None:
    """A distributed job: who waits for whom. Give one trace, one for each rank, or a folder."""
    from nsysan._render.console import say
    from nsysan._render.terminal.ranks import show

    if report is not None:
        from nsysan._model.options import Options
        from nsysan._session.report import check_target, write_ranks_report

        check_target(report)  # now, not after the analysis
        view["shared"] = True
    result = nsysan.ranks(*traces, jobs=jobs, scheduler=scheduler, **view)
    output.emit(result, form, lambda: show(result), then=_next(result, traces))
    if report is not None:
        write_ranks_report(result, traces, Options(**view), report)
        say(f"Wrote {report}")


def _next(result: "nsysan.Ranks", traces: tuple[Path, ...]) -> str | None:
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
