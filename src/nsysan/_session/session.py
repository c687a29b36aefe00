"""One trace under one set of options. Each stage of its analysis runs once, when first needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from nsysan._base.progress import stage
from nsysan._model.options import Options
from nsysan._session.loading import Source

# Each stage imports its own code: a result from the cache needs none of it.
if TYPE_CHECKING:
    from nsysan._analysis.causes.attribution import Attribution
    from nsysan._analysis.compare.summary import RunSummary
    from nsysan._analysis.diagnose.findings import Findings
    from nsysan._analysis.diagnose.predict import Request
    from nsysan._analysis.measure.scope import Scope
    from nsysan._analysis.replay.forecaster import Forecaster, Refusal
    from nsysan._model.events import Events
    from nsysan._results.diagnosis import Diagnosis, Prediction
    from nsysan._results.measures import Gaps, Kernels, Overlap, Ranges, Steps

_T = TypeVar("_T")


class Session:
    def __init__(
        self, path: Path, options: Options, nsys: str | None = None, cache: bool = True
    ) -> None:
        self.path, self.options, self.nsys, self.cache = path, options, nsys, cache
        self._lender: Session | None = None  # whose events these are

    def with_options(self, **changes: object) -> Session:
        """The same trace, read again only for another part of it. None leaves an option as is."""
        given = {name: value for name, value in changes.items() if value is not None}
        options = replace(self.options, **given)  # type: ignore[arg-type]
        if options == self.options:
            return self
        other = Session(self.path, options, self.nsys, self.cache)
        source = self._source
        at_hand = source.span is None and "events" in vars(self)
        if at_hand or source.span == source.part_for(options.span):
            other._lender, other._source = self, source
        return other

    def release(self) -> None:
        """Let go of the events, so that many traces fit in memory. Small results stay."""
        for name in ("events", "scope", "attribution", "findings"):
            vars(self).pop(name, None)

    @cached_property
    def events(self) -> Events:
        return self._lender.events if self._lender else self._source.load()

    @cached_property
    def scope(self) -> Scope:
        from nsysan._analysis.measure.scope import Scope

        return Scope(self.events, self.options, self._name)

    @cached_property
    def attribution(self) -> Attribution:
        from nsysan._analysis.causes.attribution import Attribution

        with stage("Following the host's threads"):
            return Attribution(self.scope)

    @cached_property
    def findings(self) -> Findings:
        from nsysan._analysis.diagnose.findings import find_findings

        with stage("Finding the causes"):
            return find_findings(self.attribution)

    @cached_property
    def forecaster(self) -> Forecaster | Refusal:
        from nsysan._analysis.diagnose.prepare import prepare

        with stage("Preparing the replay"):
            return prepare(self.findings)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        from nsysan._analysis.diagnose.diagnosis import diagnose

        with stage("Planning the fixes"):
            return diagnose(self.findings, lambda: self.forecaster)

    @cached_property
    def summary(self) -> RunSummary:
        """All that a comparison needs."""
        from nsysan._analysis.compare.summary import summarise

        return summarise(self.findings, self.forecaster)

    def gaps(self, top: int) -> Gaps:
        def answer() -> Gaps:
            from nsysan._analysis.causes.gaps import find_gaps

            return find_gaps(self.attribution, top)

        return self._remember("Finding the causes", answer, top)

    def overlap(self) -> Overlap:
        def answer() -> Overlap:
            from nsysan._analysis.measure.overlap import find_overlap

            return find_overlap(self.scope)

        return self._remember("Measuring the overlap", answer)

    def steps(self) -> Steps:
        def answer() -> Steps:
            from nsysan._analysis.measure.step_table import step_table

            return step_table(self.scope)

        return self._remember("Finding the steps", answer)

    def kernels(self) -> Kernels:
        from nsysan._analysis.measure.kernels import find_kernels

        with stage("Adding up the kernels"):
            return find_kernels(self.scope)

    def ranges(self) -> Ranges:
        from nsysan._analysis.measure.ranges import find_ranges

        with stage("Adding up the ranges"):
            return find_ranges(self.scope)

    def predict(self, request: Request) -> Prediction:
        from nsysan._analysis.diagnose.predict import predict

        with stage("Replaying the steps"):
            return predict(self.scope, self.forecaster, request)

    @cached_property
    def _source(self) -> Source:
        return Source(self.path, self.options.span, self.nsys, self.cache)

    @property
    def _name(self) -> str:
        return self.path.name or self.path.resolve().name

    def _remember(self, task: str, answer: Callable[[], _T], *details: object) -> _T:
        with stage(task):
            return self._source.remember((task, self._name, self.options, details), answer)
