"""Gather what a report shows, one trace in memory at a time, and write it."""

import re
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
from nsysan._ranking import ranks, ranks_of
from nsysan._render.html.content import RunContent
from nsysan._render.html.page import SIGNATURE, render
from nsysan._results.ranks import Ranks
from nsysan._workbench import Workbench

MARKS = 400_000  # for one timeline
_PAGE_MARKS = 750_000
_GAPS = 40
_RANKS_IN_DETAIL = 4
_RANK = re.compile(r"rank[-_.= ]?(\d{1,7})", re.IGNORECASE)


def write_report(sides: list[Side], target: Path) -> None:
    if not sides:
        raise NsysanError("A report needs a trace. Give one, or several to compare.")
    _check_target(target)
    benches = [bench for side in sides for bench in side.benches]
    if _are_ranks(benches):
        _write(_job_page(benches), target)
        return
    comparing, runs = len(sides) > 1, []
    for side in sides:
        bench = _median_run(side, comparing)
        runs.append(_gather(side, bench, min(MARKS, _PAGE_MARKS // len(sides))))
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


def _are_ranks(benches: list[Workbench]) -> bool:
    """Named rank0, rank1 and on with none missing, so that `rank8` and `rank16` are two runs."""
    found = [_RANK.search(bench.path.name) for bench in benches]
    numbers = sorted(int(match[1]) for match in found if match)
    return len(benches) > 1 and numbers == list(range(len(benches)))


def _job_page(benches: list[Workbench]) -> str:
    """All ranks side by side, and a few in detail, the straggler first."""
    first, paths = benches[0], [bench.path for bench in benches]
    job = ranks(paths, first.options, nsys=first.nsys, cache=first.cache, jobs=1)
    read = {rank.file for rank in job.ranks}
    late = job.straggler and job.straggler.file
    shown = sorted((b for b in benches if b.path.name in read), key=lambda b: b.path.name != late)
    runs = []
    for bench in shown[:_RANKS_IN_DETAIL]:
        runs.append(_gather(Side(bench.path.name, [bench]), bench, _PAGE_MARKS // _RANKS_IN_DETAIL))
        bench.release()
    return render(runs, job=job, heat=heat_map(job))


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
    job = ranks_of(bench)
    with stage("Drawing the timeline"):
        timeline = build_timeline(bench.attribution, spots, marks)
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
        timeline=timeline,
        ranks=job,
        heat=heat_map(job) if job else None,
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
