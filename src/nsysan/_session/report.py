"""Gather what a report shows, one trace in memory at a time, and write it."""

import re
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._base.files import atomic
from nsysan._base.progress import stage
from nsysan._render.html.content import RunContent, fold_numbered, heat_map
from nsysan._render.html.page import SIGNATURE, render
from nsysan._render.timeline.batches import earliest, every_batch
from nsysan._render.timeline.build import build_timeline
from nsysan._render.timeline.model import Extent
from nsysan._results.ranks import Ranks
from nsysan._session.compare import Side, compare
from nsysan._session.ranks import ranks, ranks_of
from nsysan._session.session import Session

MARKS = 400_000  # for one timeline
_PAGE_MARKS = 750_000
_GAPS = 40
_RANKS_IN_DETAIL = 4
_RANK = re.compile(r"rank[-_.= ]?(\d{1,7})", re.IGNORECASE)


def write_report(sides: list[Side], target: Path) -> None:
    if not sides:
        raise NsysanError("A report needs a trace. Give one, or several to compare.")
    _check_target(target)
    sessions = [session for side in sides for session in side.sessions]
    if _are_ranks(sessions):
        _write(_job_page(sessions), target)
        return
    comparing, runs = len(sides) > 1, []
    for side in sides:
        session = _median_run(side, comparing)
        runs.append(_gather(side, session, min(MARKS, _PAGE_MARKS // len(sides))))
        if comparing:
            _ = session.summary
            session.release()
    _write(render(runs, compare(sides) if comparing else None), target)


def write_ranks_report(result: Ranks, target: Path) -> None:
    _check_target(target)
    _write(render([], job=result, heat=heat_map(result)), target)


def write_perfetto(session: Session, target: Path) -> None:
    from nsysan._render import perfetto

    attribution = session.attribution
    with stage("Writing every event"), atomic(target) as draft, draft.open("wb") as file:
        perfetto.write(every_batch(attribution), earliest(session.events), file)


def _are_ranks(sessions: list[Session]) -> bool:
    """Named rank0, rank1 and on with none missing, so that `rank8` and `rank16` are two runs."""
    found = [_RANK.search(session.path.name) for session in sessions]
    numbers = sorted(int(match[1]) for match in found if match)
    return len(sessions) > 1 and numbers == list(range(len(sessions)))


def _job_page(sessions: list[Session]) -> str:
    """All ranks side by side, and a few in detail, the straggler first."""
    first, paths = sessions[0], [session.path for session in sessions]
    job = ranks(paths, first.options, nsys=first.nsys, cache=first.cache, jobs=1)
    read = {rank.file for rank in job.ranks}
    late = job.straggler and job.straggler.file
    shown = sorted((b for b in sessions if b.path.name in read), key=lambda b: b.path.name != late)
    runs = []
    for session in shown[:_RANKS_IN_DETAIL]:
        runs.append(
            _gather(Side(session.path.name, [session]), session, _PAGE_MARKS // _RANKS_IN_DETAIL)
        )
        session.release()
    return render(runs, job=job, heat=heat_map(job))


def _median_run(side: Side, comparing: bool) -> Session:
    if len(side.sessions) == 1:
        return side.sessions[0]
    rates = []
    for session in side.sessions:
        rates.append(session.scope.info.steps_per_s or 0)
        if comparing:
            _ = session.summary
        session.release()
    return side.sessions[rates.index(sorted(rates)[(len(rates) - 1) // 2])]


def _gather(side: Side, session: Session, marks: int) -> RunContent:
    diagnosis, devices = session.diagnosis, session.gaps(_GAPS).devices
    gaps = [(device.device, gap) for device in devices for gap in device.gaps]
    gaps = sorted(gaps, key=lambda each: -each[1].duration_ns)[:_GAPS]
    spots = [Extent(None, f.look_at.start_ns, f.look_at.end_ns) for f in diagnosis.findings]
    spots += [Extent(None, gap.start_ns, gap.start_ns + gap.duration_ns) for _, gap in gaps]
    job = ranks_of(session)
    with stage("Drawing the timeline"):
        timeline = build_timeline(session.attribution, spots, marks)
    return RunContent(
        name=side.name,
        repeats=len(side.sessions),
        diagnosis=diagnosis,
        capture=session.events.capture,
        step_source=session.scope.steps.source if session.scope.steps else None,
        gaps=gaps,
        gap_count=sum(device.gap_count for device in devices),
        kernels=session.kernels().kernels,
        ranges=fold_numbered(session.ranges().ranges),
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
