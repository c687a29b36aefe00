"""Gather what a report shows, one trace in memory at a time, and write it."""

from pathlib import Path

from nsysan._analysis.timeline.build import build_timeline
from nsysan._analysis.timeline.everything import earliest, every_batch
from nsysan._analysis.timeline.families import fold_numbered
from nsysan._analysis.timeline.heat import heat_map
from nsysan._analysis.timeline.model import Stretch
from nsysan._comparing import Side, compare
from nsysan._errors import NsysanError
from nsysan._files import atomic
from nsysan._progress import stage
from nsysan._ranking import ranks_of
from nsysan._render.html.content import RunContent
from nsysan._render.html.page import SIGNATURE, render
from nsysan._results.ranks import Ranks
from nsysan._workbench import Workbench

MARKS = 400_000  # for all the timelines of a page
_GAPS = 40


def write_report(sides: list[Side], target: Path) -> None:
    if not sides:
        raise NsysanError("A report needs a trace. Give one, or several to compare.")
    _check_target(target)
    comparing, runs = len(sides) > 1, []
    for side in sides:
        bench = _median_run(side, comparing)
        runs.append(_gather(side, bench, MARKS // max(len(sides), 2)))
        if comparing:
            _ = bench.summary
            bench.release()
    _write(render(runs, compare(sides) if comparing else None), target)


def write_ranks_report(result: Ranks, target: Path) -> None:
    _check_target(target)
    _write(render([], job=result, heat=heat_map(result)), target)


def write_perfetto(bench: Workbench, target: Path) -> None:
    from nsysan._render import perfetto

    attribution = bench.attribution
    with stage("Writing every event"), atomic(target) as draft, draft.open("wb") as file:
        perfetto.write(every_batch(attribution), earliest(bench.events), file)


def _median_run(side: Side, comparing: bool) -> Workbench:
    if len(side.benches) == 1:
        return side.benches[0]
    rates = []
    for bench in side.benches:
        rates.append(bench.study.info.steps_per_s or 0)
        if comparing:
            _ = bench.summary
        bench.release()
    return side.benches[rates.index(sorted(rates)[(len(rates) - 1) // 2])]


def _gather(side: Side, bench: Workbench, marks: int) -> RunContent:
    diagnosis, devices = bench.diagnosis, bench.gaps(_GAPS).devices
    gaps = [(device.device, gap) for device in devices for gap in device.gaps]
    gaps = sorted(gaps, key=lambda each: -each[1].duration_ns)[:_GAPS]
    spots = [Stretch(None, f.look_at.start_ns, f.look_at.end_ns) for f in diagnosis.findings]
    spots += [Stretch(None, gap.start_ns, gap.start_ns + gap.duration_ns) for _, gap in gaps]
    ranks = ranks_of(bench)
    return RunContent(
        name=side.name,
        repeats=len(side.benches),
        diagnosis=diagnosis,
        capture=bench.events.capture,
        step_source=bench.study.steps.source if bench.study.steps else None,
        gaps=gaps,
        gap_count=sum(device.gap_count for device in devices),
        kernels=bench.kernels().kernels,
        ranges=fold_numbered(bench.ranges().ranges),
        timeline=build_timeline(bench.attribution, spots, marks),
        ranks=ranks,
        heat=heat_map(ranks) if ranks else None,
    )


def _check_target(target: Path) -> None:
    """Only an earlier report or an empty file is replaced, and so never a trace."""
    if not target.exists():
        return
    if target.is_file():
        with target.open("rb") as file:
            head = file.read(256)
        if not head or (head.startswith(b"<!doctype html>") and SIGNATURE.encode() in head):
            return
    raise NsysanError(
        f"{target} exists and is not an nsysan report, so it was left alone. "
        "Choose another name, or move it away."
    )


def _write(page: str, target: Path) -> None:
    with atomic(target) as draft:
        draft.write_text(page, "utf-8")
