from nsysan._cli import flags, output


def overlap(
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
    """How much of the copies and of communication ran under compute."""
    from nsysan._render.terminal.overlap import show

    form = output.choose(json=json, csv=csv)
    session = flags.open_session(trace, gpu, window, step_name, input_name, nsys, no_cache)
    result = session.overlap()
    output.emit(result, form, lambda: show(result), then=output.command("diagnose", trace))
