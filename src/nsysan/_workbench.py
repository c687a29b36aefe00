"""One trace under one set of options. Each stage of its analysis runs once, when first needed."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.comparing.summary import RunSummary, summarise
from nsysan._analysis.diagnose import diagnose
from nsysan._analysis.findings.survey import Survey, survey
from nsysan._analysis.gaps import find_gaps
from nsysan._analysis.kernels import find_kernels
from nsysan._analysis.options import Options
from nsysan._analysis.overlap import find_overlap
from nsysan._analysis.ranges import find_ranges
from nsysan._analysis.replay.forecaster import Forecaster, Refusal
from nsysan._analysis.replay.predict import predict
from nsysan._analysis.replay.prepare import prepare
from nsysan._analysis.replay.request import Request
from nsysan._analysis.steps.table import step_table
from nsysan._analysis.study import Study
from nsysan._loading import load
from nsysan._model import Events
from nsysan._results.diagnosis import Diagnosis, Prediction
from nsysan._results.measures import Gaps, Kernels, Overlap, Ranges, Steps


class Workbench:
    def __init__(
        self, path: Path, options: Options, nsys: str | None = None, cache: bool = True
    ) -> None:
        self.path, self.options, self.nsys, self.cache = path, options, nsys, cache

    def with_options(self, **changes: object) -> "Workbench":
        """The same trace, not read again. None leaves an option as it is."""
        given = {name: value for name, value in changes.items() if value is not None}
        options = replace(self.options, **given)  # type: ignore[arg-type]
        if options == self.options:
            return self
        other = Workbench(self.path, options, self.nsys, self.cache)
        other.events = self.events
        return other

    def release(self) -> None:
        """Let go of the events, so that many traces fit in memory. Small results stay."""
        for stage in ("events", "study", "attribution", "survey"):
            vars(self).pop(stage, None)

    @cached_property
    def events(self) -> Events:
        return load(self.path, span=self.options.span, nsys=self.nsys, cache=self.cache)

    @cached_property
    def study(self) -> Study:
        return Study(self.events, self.options, self.path.name or self.path.resolve().name)

    @cached_property
    def attribution(self) -> Attribution:
        return Attribution(self.study)

    @cached_property
    def survey(self) -> Survey:
        return survey(self.attribution)

    @cached_property
    def forecaster(self) -> Forecaster | Refusal:
        return prepare(self.survey)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.survey, lambda: self.forecaster)

    @cached_property
    def summary(self) -> RunSummary:
        """All that a comparison needs."""
        return summarise(self.survey, self.forecaster)

    def gaps(self, top: int) -> Gaps:
        return find_gaps(self.attribution, top)

    def overlap(self) -> Overlap:
        return find_overlap(self.study)

    def steps(self) -> Steps:
        return step_table(self.study)

    def kernels(self) -> Kernels:
        return find_kernels(self.study)

    def ranges(self) -> Ranges:
        return find_ranges(self.study)

    def predict(self, request: Request) -> Prediction:
        return predict(self.study, self.forecaster, request)
