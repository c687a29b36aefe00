import nsysan
from nsysan._cli import flags, output


@flags.sharing(form=flags.any_form, view=flags.view)
def diagnose(trace: flags.TraceFile, *, form: output.Form, view: flags.View) -> None:
    """The verdict, what each finding costs, and a plan of fixes."""
    from nsysan._render.markdown import diagnosis
    from nsysan._render.terminal.diagnose import show

    view["shared"] = form == "markdown"
    result = nsysan.open(trace, **view).diagnose()
    then = output.command("report", trace)
    output.emit(result, form, lambda: show(result), lambda: diagnosis(result), then)
