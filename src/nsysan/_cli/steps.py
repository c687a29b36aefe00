import nsysan
from nsysan._cli import flags, output


@flags.sharing(form=flags.form, view=flags.view)
def steps(trace: flags.TraceFile, *, form: output.Form, view: flags.View) -> None:
    """Steps per second, and each step's budget."""
    from nsysan._render.terminal.steps import show

    result = nsysan.open(trace, **view).steps()
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
