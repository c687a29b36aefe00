import nsysan
from nsysan._cli import flags, output


@flags.sharing(form=flags.form, view=flags.view)
def overlap(trace: flags.TraceFile, *, form: output.Form, view: flags.View) -> None:
    """How much of the copies and of communication ran under compute."""
    from nsysan._render.terminal.overlap import show

    result = nsysan.open(trace, **view).overlap()
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
