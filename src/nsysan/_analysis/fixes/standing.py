"""The job as a search has it by now, from which a fix tells whether it is wanted."""

from collections.abc import Collection
from dataclasses import dataclass

from nsysan._capture.hook.facts import Facts
from nsysan._capture.hook.messages import Report

_STARVED = 0.05  # of the time, spent on fetching
_BUSY, _SATURATED = 0.6, 0.95  # of the speed that the workers can keep up
_FEW_MORE = 1.1  # times the workers
# Of a step, spent in kernels: under the first, faster ones gain little; under the second, the
# host may be what holds the GPU back.
_FEW_KERNELS, _GAPS = 0.3, 0.8


@dataclass(frozen=True)
class Standing:
    facts: Facts  # of the untouched job
    run: Report  # the latest
    kept: Collection[str]
    pending: Collection[str]  # allowed, and neither tried nor refused
    named: Collection[str]  # by the latest profile
    blind: bool  # No profile could be had.
    #: None if unknown. Too high once the kernels are faster than the profile's.
    kernel_share: float | None
    most_workers: int

    @property
    def has_few_kernels(self) -> bool:
        return (self.kernel_share or 1) < _FEW_KERNELS

    @property
    def has_gaps(self) -> bool:
        return (self.kernel_share or 1) < _GAPS

    @property
    def workers(self) -> int:
        return self.run.facts.loader.num_workers if self.run.facts.loader else 0

    @property
    def restarts_workers(self) -> bool:
        loader = self.run.facts.loader
        return bool(loader and self.workers and loader.epochs > 1 and not loader.persistent_workers)

    @property
    def waits(self) -> bool:
        return self.run.facts.loader is not None and self.run.waiting >= _STARVED

    @property
    def has_idle_workers(self) -> bool:
        """To take a batch that lies ready also takes time, which more workers would not save."""
        supply = self.run.supply
        return bool(supply and self.run.rate < _BUSY * supply and not self.restarts_workers)

    @property
    def has_spare_cores(self) -> bool:
        """For enough new workers to feed a faster step."""
        return self.most_workers > _FEW_MORE * self.workers

    @property
    def is_saturated(self) -> bool:
        supply = self.run.supply
        return bool(supply and self.run.rate >= _SATURATED * supply and not self.has_spare_cores)
