from nsysan._cli import flags, output


def steps(
    trace: flags.TraceFile,
    json: flags.Json = False,
    csv: flags.Csv = False,
    gpu: flags.Gpu = None,
    window: flags.Window = None,
    step_name: flags.StepName = None,
    input_name: flags.InputName = None,
    nsys: flags.Nsys = None,
    no_cache: flags.NoCache = False,
) -> None:
    """Steps per second, and each step's budget."""
    from nsysan._render.terminal.steps import show

    form = output.choose(json=json, csv=csv)
    session = flags.open_session(trace, gpu, window, step_name, input_name, nsys, no_cache)
    result = session.steps()
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
