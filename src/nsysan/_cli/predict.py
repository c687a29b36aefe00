from pathlib import Path
from typing import Any

import click

import nsysan
from nsysan._cli import flags, output


class PredictCommand(click.Command):
    """Lists the fixes only when its help is shown, since they load numpy."""

    def get_help(self, ctx: click.Context) -> str:
        from nsysan._analysis.fixes.registry import PREDICTED

        self.epilog = f"Fixes: {', '.join(PREDICTED)}."
        return super().get_help(ctx)


@click.command(cls=PredictCommand)
@flags.trace
@click.option("--fix", multiple=True, metavar="ID", help="Repeat it, or join with commas.")
@flags.count("--workers", type=int, help="DataLoader workers.  [default: as many as it takes]")
@flags.number(
    "--pinned-bandwidth", metavar="GB/S", help="[default: as in the trace, else the GPU's]"
)
@flags.number("--kernel-speedup", default=1.0, metavar="X", help="Kernels run X times as fast.")
@flags.form
@flags.view
def predict(trace: Path, fix: tuple[str, ...], form: output.Form, **view: Any) -> None:
    """Steps per second after the given fixes."""
    from nsysan._render.terminal.predict import show

    given = {name: view.pop(name) for name in ("workers", "pinned_bandwidth", "kernel_speedup")}
    fixes = [each.strip() for joined in fix for each in joined.split(",")]
    result = nsysan.open(trace, **view).predict(fixes, **given)
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
