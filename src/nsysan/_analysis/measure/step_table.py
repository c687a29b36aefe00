"""Steps per second, and each step's budget."""

from nsysan._analysis.measure.blind_spots import scope_notices
from nsysan._analysis.measure.scope import Scope
from nsysan._results.base import Window
from nsysan._results.measures import ProcessSteps, Step, Steps


def step_table(scope: Scope) -> Steps:
    series, warnings = scope.steps, scope_notices(scope)
    if series is None:
        return Steps(scope.info, scope.window, warnings, None, None, None, None, [], [])
    start, end = series.edges[:-1], series.edges[1:]
    budgets = scope.activity[scope.main_device].budgets(start, end)
    columns = [*(part.tolist() for part in budgets), series.names, start.tolist(), end.tolist()]
    return Steps(
        scope.info,
        Window("steps", *series.span, series.left_out),  # only whole steps have a rate
        warnings,
        count=len(series),
        steps_per_s=series.rate,
        source=series.source,
        device=scope.events.devices[scope.main_device].id,
        steps=[Step(*row) for row in zip(*columns, strict=True)],
        processes=[
            ProcessSteps(scope.events.processes[each.launcher.process].pid, len(each), each.rate)
            for each in scope.all_steps
        ],
    )
