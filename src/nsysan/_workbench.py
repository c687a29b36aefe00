"""One trace under one set of options. Each stage of its analysis runs once, when first needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from nsysan._analysis.options import Options
from nsysan._loading import Source
from nsysan._progress import stage

# Each stage imports its own code: a result from the cache needs none of it.
if TYPE_CHECKING:
    from nsysan._analysis.causes.attribution import Attribution
    from nsysan._analysis.comparing.summary import RunSummary
    from nsysan._analysis.findings.survey import Survey
    from nsysan._analysis.replay.forecaster import Forecaster, Refusal
    from nsysan._analysis.replay.request import Request
    from nsysan._analysis.study import Study
    from nsysan._model import Events
    from nsysan._results.diagnosis import Diagnosis, Prediction
    from nsysan._results.measures import Gaps, Kernels, Overlap, Ranges, Steps

_T = TypeVar("_T")


class Workbench:
    def __init__(
        self, path: Path, options: Options, nsys: str | None = None, cache: bool = True
    ) -> None:
        self.path, self.options, self.nsys, self.cache = path, options, nsys, cache
        self._lender: Workbench | None = None  # whose events these are

    def with_options(self, **changes: object) -> Workbench:
        """The same trace, read again only for another part of it. None leaves an option as is."""
        given = {name: value for name, value in changes.items() if value is not None}
        options = replace(self.options, **given)  # type: ignore[arg-type]
        if options == self.options:
            return self
        other = Workbench(self.path, options, self.nsys, self.cache)
        source = self._source
        at_hand = source.span is None and "events" in vars(self)
        if at_hand or source.span == source.part_for(options.span):
            other._lender, other._source = self, source
        return other

    def release(self) -> None:
        """Let go of the events, so that many traces fit in memory. Small results stay."""
        for name in ("events", "study", "attribution", "survey"):
            vars(self).pop(name, None)

    @cached_property
    def events(self) -> Events:
        return self._lender.events if self._lender else self._source.load()

    @cached_property
    def study(self) -> Study:
        from nsysan._analysis.study import Study

        return Study(self.events, self.options, self._name)

    @cached_property
    def attribution(self) -> Attribution:
        from nsysan._analysis.causes.attribution import Attribution

        with stage("Following the host's threads"):
            return Attribution(self.study)

    @cached_property
    def survey(self) -> Survey:
        from nsysan._analysis.findings.survey import survey

        with stage("Finding the causes"):
            return survey(self.attribution)

    @cached_property
    def forecaster(self) -> Forecaster | Refusal:
        from nsysan._analysis.replay.prepare import prepare

        with stage("Preparing the replay"):
            return prepare(self.survey)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        from nsysan._analysis.diagnose import diagnose

        with stage("Planning the fixes"):
            return diagnose(self.survey, lambda: self.forecaster)

    @cached_property
    def summary(self) -> RunSummary:
        """All that a comparison needs."""
        from nsysan._analysis.comparing.summary import summarise

        return summarise(self.survey, self.forecaster)

    def gaps(self, top: int) -> Gaps:
        def answer() -> Gaps:
            from nsysan._analysis.gaps import find_gaps

            return find_gaps(self.attribution, top)

        return self._remember("Finding the causes", answer, top)

    def overlap(self) -> Overlap:
        def answer() -> Overlap:
            from nsysan._analysis.overlap import find_overlap

            return find_overlap(self.study)

        return self._remember("Measuring the overlap", answer)

    def steps(self) -> Steps:
        def answer() -> Steps:
            from nsysan._analysis.steps.table import step_table

            return step_table(self.study)

        return self._remember("Finding the steps", answer)

    def kernels(self) -> Kernels:
        from nsysan._analysis.kernels import find_kernels

        with stage("Adding up the kernels"):
            return find_kernels(self.study)

    def ranges(self) -> Ranges:
        from nsysan._analysis.ranges import find_ranges

        with stage("Adding up the ranges"):
            return find_ranges(self.study)

    def predict(self, request: Request) -> Prediction:
        from nsysan._analysis.replay.predict import predict

        with stage("Replaying the steps"):
            return predict(self.study, self.forecaster, request)

    @cached_property
    def _source(self) -> Source:
        return Source(self.path, self.options.span, self.nsys, self.cache)

    @property
    def _name(self) -> str:
        return self.path.name or self.path.resolve().name

    def _remember(self, task: str, answer: Callable[[], _T], *details: object) -> _T:
        with stage(task):
            return self._source.remember((task, self._name, self.options, details), answer)
