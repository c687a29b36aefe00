"""One trace under one set of options: the facts that several analyses share, each found once."""

from functools import cached_property

from nsysan._analysis.measure.budget import Activity, find_activity
from nsysan._analysis.measure.launches import Launcher, find_launchers, quick_threshold
from nsysan._analysis.measure.losses import Losses, find_losses
from nsysan._analysis.measure.start_up import StartUp, find_start_up
from nsysan._analysis.measure.steps.timing import StepSeries, find_steps
from nsysan._base.errors import NsysanError
from nsysan._base.units import instant
from nsysan._model.events import Events
from nsysan._model.options import Options
from nsysan._results.base import DeviceBudget, TraceInfo, Window

_MINOR_PROCESS = 0.05  # a helper process with less of the work does not set the pace


class Scope:
    """Devices are named by their index in `events.devices`."""

    def __init__(self, events: Events, options: Options, file: str) -> None:
        self.events = events
        self.options = options
        self.file = file
        rows = events.device_rows()
        working = [i for i in range(len(events.devices)) if rows[i].stop > rows[i].start]
        self.devices = [i for i in working if options.gpu in (None, events.devices[i].id)]
        if not self.devices:
            known = ", ".join(str(events.devices[i].id) for i in working)
            raise NsysanError(
                f"{file} has no work on GPU {options.gpu}. Give --gpu one of: {known}."
            )
        self.activity: dict[int, Activity] = {
            device: find_activity(events.ops, rows[device]) for device in self.devices
        }

    @cached_property
    def launchers(self) -> list[Launcher]:
        return [each for each in find_launchers(self.events) if self._devices_of(each)]

    def launchers_on(self, device: int) -> list[Launcher]:
        return [each for each in self.launchers if device in self._devices_of(each)]

    def _devices_of(self, launcher: Launcher) -> set[int]:
        used = zip(self.events.streams, launcher.streams.tolist(), strict=True)
        return {stream.device for stream, own in used if own} & set(self.devices)

    @cached_property
    def losses(self) -> Losses:
        return find_losses(self.events, self.launchers)

    @cached_property
    def quick_ns(self) -> int:
        return quick_threshold(self.events)

    @cached_property
    def all_steps(self) -> list[StepSeries]:
        """The steps of each process, the slowest first. A START:END window keeps those inside."""
        most = max(launcher.op_count for launcher in self.launchers)
        major = [each for each in self.launchers if each.op_count >= _MINOR_PROCESS * most]
        found = [s for each in major if (s := find_steps(self.events, each, self.options))]
        if not found and self.options.step_name is not None:
            raise NsysanError(
                f"No range in {self.file} matches --step-name {self.options.step_name}. "
                "`nsysan report` lists the names, or leave the flag out."
            )
        if span := self.options.span:
            found = [part for series in found if (part := series.inside(*span))]
        return sorted(found, key=lambda series: series.rate)

    @property
    def steps(self) -> StepSeries | None:
        """The headline: the slowest process's."""
        return self.all_steps[0] if self.all_steps else None

    def steps_on(self, device: int) -> StepSeries | None:
        own = (s for s in self.all_steps if device in self._devices_of(s.launcher))
        return next(own, self.steps)

    @property
    def main_device(self) -> int:
        if self.steps and self.steps.launcher.device in self.devices:
            return self.steps.launcher.device
        return max(self.devices, key=lambda device: self.activity[device].compute.total)

    @cached_property
    def start_up(self) -> StartUp | None:
        """Among several steps, the slow leading ones are the start-up. A chosen window has none."""
        if self.options.window is not None or (self.steps and len(self.steps) > 1):
            return None
        activity = self.activity[self.main_device]
        span = self.steps.span if self.steps else (activity.first, activity.last)
        return find_start_up(self.events, activity, *span)

    @cached_property
    def window(self) -> Window:
        if span := self.options.span:
            return Window("range", *self._recorded_part(*span))
        if self.options.window != "gpu" and self.steps:
            return Window("steps", *self.steps.span, self.steps.left_out)
        if self.options.window == "steps":
            raise NsysanError(
                f"No steps were found in {self.file}. Name their range with --step-name, "
                "or use --window gpu."
            )
        activities = self.activity.values()
        last = max(each.last for each in activities)
        if self.start_up and self.start_up.steady_from is not None:
            return Window("range", self.start_up.steady_from, last)
        return Window("gpu", min(each.first for each in activities), last)

    def span(self, device: int) -> tuple[int, int]:
        """The window, as it applies to one device."""
        if self.window.kind == "gpu":
            return self.activity[device].first, self.activity[device].last
        if self.window.kind == "steps" and (steps := self.steps_on(device)):
            return steps.span
        return self.window.start_ns, self.window.end_ns

    def step_count(self, device: int) -> int | None:
        """How many steps tile the device's window, if they do."""
        steps = self.steps_on(device)
        return len(steps) if steps and self.window.kind == "steps" else None

    def budget(self, device: int) -> DeviceBudget:
        start, end = self.span(device)
        about = self.events.devices[device]
        return DeviceBudget(
            **vars(self.activity[device].budget(start, end)),
            device=about.id,
            name=about.name,
            start_ns=start,
            end_ns=end,
            step_count=self.step_count(device),
        )

    @property
    def info(self) -> TraceInfo:
        return TraceInfo(
            self.file,
            self.events.capture.profiler.id,
            [self.events.devices[device].name for device in self.devices],
            len(self.steps) if self.steps else None,
            self.steps.rate if self.steps else None,
        )

    def _recorded_part(self, start: int, end: int) -> tuple[int, int]:
        """Time outside the recording is not idle time."""
        events = self.events
        first, last = events.extent(events.calls, events.ranges, events.overheads)
        if end <= first or start >= last:
            raise NsysanError(
                f"--window {self.options.window} lies outside {self.file}, which runs from "
                f"{instant(first)} to {instant(last)}. Choose times between those."
            )
        return max(start, first), min(end, last)
