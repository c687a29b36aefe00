"""What the hook's probe found in the process that sets the pace."""

import msgspec

from nsysan._analysis.measure.launches import Launcher
from nsysan._analysis.measure.scope import Scope
from nsysan._capture.hook.probe.record import Probe


def main_launcher(scope: Scope) -> Launcher:
    if scope.steps:
        return scope.steps.launcher
    return max(scope.launchers_on(scope.main_device), key=lambda each: each.op_count)


def find_probe(scope: Scope) -> Probe | None:
    """None without the mark, or with a damaged one."""
    if not (marks := dict(scope.events.capture.probes)):
        return None
    mark = marks.get(scope.events.processes[main_launcher(scope).process].pid, "")
    try:
        fields = msgspec.json.decode(mark)
        return msgspec.convert(fields, Probe) if _is_sound(fields) else None
    except (msgspec.MsgspecError, RecursionError):
        return None


def peak_bytes(scope: Scope) -> int | None:
    probe = find_probe(scope)
    return probe.peak or None if probe else None


def _is_sound(value: object) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_sound, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int | float) or value == 0 or 1e-3 < value < 1e24
