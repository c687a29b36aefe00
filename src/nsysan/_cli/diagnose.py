from nsysan._cli import flags, output


def diagnose(
    trace: flags.TraceFile,
    json: flags.Json = False,
    csv: flags.Csv = False,
    markdown: flags.Markdown = False,
    gpu: flags.Gpu = None,
    window: flags.Window = None,
    step_name: flags.StepName = None,
    input_name: flags.InputName = None,
    nsys: flags.Nsys = None,
    no_cache: flags.NoCache = False,
) -> None:
    """The verdict, what each finding costs, and a plan of fixes."""
    from nsysan._render.markdown import diagnosis
    from nsysan._render.terminal.diagnose import show

    form = output.choose(json=json, csv=csv, markdown=markdown)
    session = flags.open_session(trace, gpu, window, step_name, input_name, nsys, no_cache)
    result = session.diagnosis
    then = output.command("report", trace)
    output.emit(result, form, lambda: show(result), lambda: diagnosis(result), then)
