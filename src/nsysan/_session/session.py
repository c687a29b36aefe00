"""One trace under one set of options. Each stage of its analysis runs once, when first needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from nsysan._analysis.causes.attribution import Attribution
from nsysan._analysis.causes.gaps import find_gaps
from nsysan._analysis.measure.collectives import with_collectives
from nsysan._analysis.measure.scope import Scope
from nsysan._base.progress import stage
from nsysan._model.events import Events
from nsysan._model.options import Options
from nsysan._results.measures import Gaps
from nsysan._session.loading import Source
from nsysan._session.sharing import redacted

# Findings and the replay are imported when needed: they would add a tenth to a short `gaps`.
if TYPE_CHECKING:
    from nsysan._analysis.compare.summary import RunSummary
    from nsysan._analysis.diagnose.findings import Findings
    from nsysan._analysis.diagnose.predict import Request
    from nsysan._analysis.replay.forecaster import Forecaster, Refusal
    from nsysan._results.diagnosis import Diagnosis, Prediction
    from nsysan._results.ranks import Ranks

_T = TypeVar("_T")


class Session:
    def __init__(self, path: Path, options: Options, lender: Session | None = None) -> None:
        """Checks what the file is, and reads it later. A `lender` shares its events."""
        self.path, self.options, self._lender = path, options, lender
        self._source: Source = lender._source if lender else Source(path, options)
        self._events: Events | None = None

    def with_options(self, **changes: Any) -> Session:
        """The same trace, read again only for another part of it. None leaves an option as is."""
        options = replace(self.options, **{k: v for k, v in changes.items() if v is not None})
        if options == self.options:
            return self
        span = self._source.span
        serves = (span is None and self._events) or span == self._source.part_for(options.span)
        return Session(self.path, options, self if serves else None)

    def _read(self) -> Events:
        if self._events is None:
            self._events = self._lender._read() if self._lender else self._source.load()
        return self._events

    @cached_property
    def events(self) -> Events:
        read = self._read()
        return with_collectives(redacted(read) if self.options.shared else read, self.options)

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.events, self.options, self.path.name or self.path.resolve().name)

    @cached_property
    def attribution(self) -> Attribution:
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
    def ranks(self) -> Ranks | None:
        """None if the trace holds a single rank."""
        from nsysan._analysis.ranks.diagnosis import ranks_within

        return ranks_within(self.scope)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        from nsysan._analysis.diagnose.diagnosis import diagnose
        from nsysan._analysis.diagnose.work.useful import with_work
        from nsysan._analysis.ranks.diagnosis import with_ranks

        with stage("Planning the fixes"):
            alone = diagnose(self.findings, lambda: self.forecaster)
            alone = with_work(alone, self.findings, lambda: self.forecaster)
            return with_ranks(alone, self.ranks) if self.ranks else alone

    def summary(self) -> RunSummary:
        """All that a comparison needs. It holds no events."""
        from nsysan._analysis.compare.summary import summarise

        return summarise(self.findings, self.forecaster)

    def predict(self, request: Request) -> Prediction:
        from nsysan._analysis.diagnose.predict import predict

        with stage("Replaying the steps"):
            return predict(self.scope, self.forecaster, request)

    def gaps(self, top: int) -> Gaps:
        with stage("Finding the causes"):
            return find_gaps(self.attribution, top)

    def measure(self, find: Callable[[Scope], _T]) -> _T:
        with stage("Adding up the GPU's work"):
            return find(self.scope)
