"""Steps per second, and each step's budget."""

from nsysan._analysis.blind_spots import study_notices
from nsysan._analysis.study import Study
from nsysan._results.base import Window
from nsysan._results.measures import ProcessSteps, Step, Steps


def step_table(study: Study) -> Steps:
    series, warnings = study.steps, study_notices(study)
    if series is None:
        return Steps(study.info, study.window, warnings, None, None, None, None, [], [])
    start, end = series.edges[:-1], series.edges[1:]
    budgets = study.activity[study.main_device].budgets(start, end)
    columns = [*(part.tolist() for part in budgets), series.names, start.tolist(), end.tolist()]
    return Steps(
        study.info,
        Window("steps", *series.span, series.left_out),  # only whole steps have a rate
        warnings,
        count=len(series),
        steps_per_s=series.rate,
        source=series.source,
        device=study.events.devices[study.main_device].id,
        steps=[Step(*row) for row in zip(*columns, strict=True)],
        processes=[
            ProcessSteps(study.events.processes[each.launcher.process].pid, len(each), each.rate)
            for each in study.all_steps
        ],
    )
