from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import nsysan
from nsysan._cli import flags, output


class PredictCommand(TyperCommand):
    """Lists the fixes only when its help is shown, since they load numpy."""

    def get_help(self, ctx: Any) -> str:
        from nsysan._analysis.fixes.registry import PREDICTED

        self.epilog = f"Fixes: {', '.join(PREDICTED)}."
        return super().get_help(ctx)


@flags.sharing(form=flags.form, view=flags.view)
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
    *,
    form: output.Form,
    view: flags.View,
) -> None:
    """Steps per second after the given fixes."""
    from nsysan._render.terminal.predict import show

    fixes = tuple(each.strip() for joined in fix or () for each in joined.split(","))
    result = nsysan.open(trace, **view).predict(
        fixes, workers=workers, pinned_bandwidth=pinned_bandwidth, kernel_speedup=kernel_speedup
    )
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
