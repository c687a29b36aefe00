from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from nsysan._cli import flags, output


class PredictCommand(TyperCommand):
    """Lists the fixes only when its help is shown, since they load numpy."""

    def get_help(self, ctx: Any) -> str:
        from nsysan._analysis.findings.registry import FIXES

        self.epilog = f"Fixes: {', '.join(FIXES)}."
        return super().get_help(ctx)


def predict(
    trace: flags.TraceFile,
    fix: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Repeat it, or join with commas."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="DataLoader workers.  [default: as many as it takes]"),
    ] = None,
    pinned_bandwidth: Annotated[
        float | None,
        typer.Option(metavar="GB/S", help="[default: as in the trace, else the GPU's link]"),
    ] = None,
    kernel_speedup: Annotated[
        float, typer.Option(metavar="X", help="Kernels run X times as fast, as on another GPU.")
    ] = 1.0,
    json: flags.Json = False,
    csv: flags.Csv = False,
    gpu: flags.Gpu = None,
    window: flags.Window = None,
    step_name: flags.StepName = None,
    input_name: flags.InputName = None,
    nsys: flags.Nsys = None,
    no_cache: flags.NoCache = False,
) -> None:
    """Steps per second after the given fixes."""
    from nsysan._analysis.diagnose.predict import Request
    from nsysan._render.terminal.predict import show

    form = output.choose(json=json, csv=csv)
    fixes = tuple(each.strip() for joined in fix or () for each in joined.split(","))
    request = Request(fixes, workers, pinned_bandwidth, kernel_speedup)
    session = flags.open_session(trace, gpu, window, step_name, input_name, nsys, no_cache)
    result = session.predict(request)
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
