"""What users call. It mirrors the commands."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypedDict, Unpack

from nsysan._analysis.measure.kernels import find_kernels
from nsysan._analysis.measure.overlap import find_overlap
from nsysan._analysis.measure.ranges import find_ranges
from nsysan._analysis.measure.step_table import step_table
from nsysan._base.errors import NsysanError
from nsysan._model.options import Options
from nsysan._results.measures import Gaps, Kernels, Overlap, Ranges, Steps
from nsysan._session.session import Session

if TYPE_CHECKING:  # A short run need not load these.
    from nsysan._results.comparison import Comparison
    from nsysan._results.diagnosis import Diagnosis, Prediction
    from nsysan._results.ranks import Ranks

_PathLike: TypeAlias = str | os.PathLike[str]


class _View(TypedDict, total=False):
    """As the flags of the same names."""

    gpu: int | None
    window: str | None
    step_name: str | None
    input_name: str | None
    comm_name: str | None


class _Reading(_View, total=False):
    nsys: str | None
    cache: bool


class Trace:
    """A recording, from `nsysan.open`.

    Every method takes `gpu`, `window`, `step_name`, `input_name` and `comm_name`, which override
    those given to `open`, and raises `NsysanError` if they or the file are unusable.
    """

    def __init__(self, _session: Session) -> None:
        self._session = _session

    def __repr__(self) -> str:
        return f"nsysan.open({str(self._session.path)!r})"

    def gaps(self, *, top: int = 20, **view: Unpack[_View]) -> Gaps:
        """Where the GPU sat idle, and why. Totals cover all gaps; the `top` longest are listed."""
        if top < 0:
            raise NsysanError(f"top counts gaps, so it cannot be {top}.")
        return self._session.with_options(**view).gaps(top)

    def overlap(self, **view: Unpack[_View]) -> Overlap:
        """How much of the copies and of communication ran under compute."""
        return self._session.with_options(**view).measure(find_overlap)

    def steps(self, **view: Unpack[_View]) -> Steps:
        """Steps per second, and each step's budget."""
        return self._session.with_options(**view).measure(step_table)

    def kernels(self, **view: Unpack[_View]) -> Kernels:
        """GPU time by kernel and by kind, and the settings that would shorten it."""
        session = self._session.with_options(**view)
        return replace(session.measure(find_kernels), opportunities=session.diagnosis.opportunities)

    def ranges(self, **view: Unpack[_View]) -> Ranges:
        """GPU time by the NVTX range in which it was launched."""
        return self._session.with_options(**view).measure(find_ranges)

    def diagnose(self, **view: Unpack[_View]) -> Diagnosis:
        """The verdict, the findings and the plan."""
        return self._session.with_options(**view).diagnosis

    def predict(
        self,
        *fixes: str | Iterable[str],
        workers: int | None = None,
        pinned_bandwidth: float | None = None,
        kernel_speedup: float = 1.0,
        **view: Unpack[_View],
    ) -> Prediction:
        """Steps per second with the fixes applied together. `pinned_bandwidth` is in GB/s."""
        from nsysan._analysis.diagnose.predict import Request

        ids = [fix for each in fixes for fix in ([each] if isinstance(each, str) else each)]
        request = Request(tuple(ids), workers, pinned_bandwidth, kernel_speedup)
        return self._session.with_options(**view).predict(request)


def open(path: _PathLike, **view: Unpack[_Reading]) -> Trace:
    """Open a .sqlite, .nsys-rep or PyTorch Profiler trace. Its events are read on first use."""
    return Trace(Session(Path(path), Options(**view)))


def compare(
    *paths: _PathLike,
    max_slowdown: float | None = None,
    max_memory_growth: float | None = None,
    **view: Unpack[_Reading],
) -> Comparison:
    """What changed between runs. A folder stands for the repeated runs in it."""
    from nsysan._session.compare import compare_files

    return compare_files(list(map(Path, paths)), Options(**view), max_slowdown, max_memory_growth)


def ranks(
    *paths: _PathLike,
    jobs: int | None = None,
    scheduler: str | None = None,
    **view: Unpack[_Reading],
) -> Ranks:
    """Who waits for whom: in one trace of all ranks, a trace for each, or a folder of those.

    Files are analysed in `jobs` local processes, or on the Dask cluster at `scheduler`.
    """
    from nsysan._session.ranks import ranks_in_files

    return ranks_in_files(list(map(Path, paths)), Options(**view), jobs, scheduler)


def report(*paths: _PathLike, output: _PathLike, **view: Unpack[_Reading]) -> None:
    """Write one offline HTML file about one trace, or about several side by side."""
    from nsysan._session.report import write_report

    write_report(list(map(Path, paths)), Options(**view), Path(output))
