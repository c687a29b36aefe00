"""Gather what a report shows, one trace in memory at a time, and write it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median_low

from nsysan._analysis.compare.comparison import compare_runs
from nsysan._analysis.compare.summary import RunSummary
from nsysan._analysis.measure.kernels import find_kernels
from nsysan._analysis.measure.ranges import find_ranges
from nsysan._analysis.ranks.diagnosis import with_ranks
from nsysan._analysis.ranks.members import RANK_IN_NAME
from nsysan._analysis.ranks.processes import find_placements
from nsysan._base.errors import NsysanError
from nsysan._base.files import atomic, is_page
from nsysan._base.progress import stage
from nsysan._formats.folders import rank_files
from nsysan._model.events import Events
from nsysan._model.options import Options
from nsysan._render.html.content import KERNELS, RANGES, RunContent, fold_numbered, heat_map
from nsysan._render.html.flame import find_flames
from nsysan._render.html.page import render, render_tuning
from nsysan._render.kernel_phrases import alike_together
from nsysan._render.timeline.batches import every_batch
from nsysan._render.timeline.build import build_timeline
from nsysan._render.timeline.model import Extent
from nsysan._render.timeline.peers import blaming_peer, peer_waits, with_peer
from nsysan._results.ranks import Ranks
from nsysan._results.tuning import Tuning
from nsysan._session.compare import Side, find_sides
from nsysan._session.ranks import ranks_in_files
from nsysan._session.session import Session

MARKS = 400_000  # for one timeline
_PAGE_MARKS = 750_000
_GAPS = 40
_RANKS_IN_DETAIL = 8


def write_report(
    paths: Sequence[Path], options: Options, target: Path, opened: Session | None = None
) -> None:
    """`opened`: the one trace, if that has been read already."""
    if not (sides := find_sides(paths)):
        raise NsysanError("A report needs a trace. Give one, or several to compare.")
    check_target(target)
    options = replace(options, shared=True)
    if _are_ranks(files := [run for side in sides for run in side.runs]):
        write_ranks_report(ranks_in_files(files, options, jobs=1), files, options, target)
        return
    marks, comparing = _marks(len(sides)), len(sides) > 1
    runs, summaries = zip(
        *(_side(side, options, marks, comparing, opened) for side in sides), strict=True
    )
    named = [(side.name, each) for side, each in zip(sides, summaries, strict=True)]
    _write(render(list(runs), compare_runs(named) if comparing else None), target)


def write_ranks_report(job: Ranks, paths: Sequence[Path], options: Options, target: Path) -> None:
    """All ranks side by side, and some in detail, the straggler first."""
    check_target(target)
    files, late = rank_files(paths)[0], job.straggler and job.straggler.name
    in_order = sorted(job.ranks, key=lambda rank: rank.name != late)
    shown = list(dict.fromkeys(rank.source for rank in in_order))[:_RANKS_IN_DETAIL]
    runs = []
    for name in shown:
        # What a cluster has read may be too large for this machine. The page says what it lacks.
        with suppress(NsysanError, MemoryError):
            runs.append(_in_job(name, Session(files[name], options), job, _marks(len(shown))))
    _write(render(runs, job=job, heat=heat_map(job)), target)


def write_tuning_report(result: Tuning, target: Path, profiles: Sequence[Session] = ()) -> None:
    """`profiles`: of the job as it is and then, if there is one, with the fixes that were kept."""
    check_target(target)
    runs = [
        _gather(Side(name, [profile.path]), profile.with_options(shared=True), _marks(2))
        for name, profile in zip(("Before", "After"), profiles, strict=False)
    ]
    _write(render_tuning(result, runs), target)


def write_perfetto(trace: Path, target: Path, nsys: str | None) -> None:
    from nsysan._render import perfetto

    attribution = Session(trace, Options(nsys=nsys)).attribution
    earliest, _ = attribution.events.extent(*attribution.events.host_tables().values())
    with stage("Writing every event"), atomic(target) as draft, draft.open("wb") as file:
        perfetto.write(every_batch(attribution), earliest, file)


def _are_ranks(files: list[Path]) -> bool:
    """Named rank0, rank1 and on with none missing, so that `rank8` and `rank16` are two runs."""
    return len(files) > 1 and sorted(map(_rank_number, files)) == list(range(len(files)))


def _rank_number(file: Path) -> int:
    return int(match[1]) if (match := RANK_IN_NAME.search(file.name)) else -1


def _marks(runs: int) -> int:
    return min(MARKS, _PAGE_MARKS // runs)


def _in_job(name: str, session: Session, job: Ranks, marks: int) -> RunContent:
    """One file of it. Its waiting is put down to the straggler of the whole job."""
    session.ranks = None
    run = _gather(Side(name, [session.path]), session, marks)
    names = [rank.name for rank in job.ranks if rank.source == name]
    diagnosis = with_ranks(run.diagnosis, job)
    if job.straggler and [job.straggler.name] == names:  # which does not wait for itself
        alone = replace(
            job, straggler=None, summary="The others wait for this rank, not it for them"
        )
        diagnosis = replace(with_ranks(run.diagnosis, alone), summary=run.diagnosis.summary)
    return replace(run, rank=names[0] if len(names) == 1 else None, diagnosis=diagnosis)


def _side(
    side: Side, options: Options, marks: int, comparing: bool, opened: Session | None
) -> tuple[RunContent, list[RunSummary]]:
    """Of repeats, the median run is shown."""
    if len(side.runs) == 1:
        session = Session(side.runs[0], options, opened)
        return _gather(side, session, marks), [session.summary()] if comparing else []
    summaries = [Session(run, options).summary() for run in side.runs]
    rates = [summary.rate or 0 for summary in summaries]
    median = side.runs[rates.index(median_low(rates))]
    return _gather(side, Session(median, options), marks), summaries


def _gather(side: Side, session: Session, marks: int) -> RunContent:
    found, devices = session.findings, session.gaps(_GAPS).devices
    peers, gaps, budgets = peer_waits(found), [], []
    for index, device, budget in zip(
        found.ledgers, devices, session.diagnosis.devices, strict=True
    ):
        gaps += [(device.device, blaming_peer(gap, peers.get(index))) for gap in device.gaps]
        budgets.append(replace(budget, causes=with_peer(found, index, budget.causes)))
    diagnosis = replace(session.diagnosis, devices=budgets)
    gaps = sorted(gaps, key=lambda each: -each[1].duration_ns)[:_GAPS]
    spots = [Extent(None, f.look_at.start_ns, f.look_at.end_ns) for f in diagnosis.findings]
    spots += [Extent(None, gap.start_ns, gap.start_ns + gap.duration_ns) for _, gap in gaps]
    kernels = alike_together(session.measure(find_kernels).kernels)
    ranges = fold_numbered(session.measure(find_ranges).ranges)
    listed = [k.short_name for k in kernels[:KERNELS]] + [r.name for r in ranges[:RANGES]]
    with stage("Drawing the timeline"):
        timeline = build_timeline(session.attribution, spots, marks, peers, listed)
    return RunContent(
        name=side.name,
        rank=None,
        repeats=len(side.runs),
        diagnosis=diagnosis,
        capture=session.events.capture,
        step_source=session.scope.steps.source if session.scope.steps else None,
        gaps=gaps,
        gap_count=sum(device.gap_count for device in devices),
        kernels=kernels,
        ranges=ranges,
        timeline=timeline,
        flames=find_flames(found),
        ranks=session.ranks,
        heat=heat_map(session.ranks) if session.ranks else None,
        gpus_of=_gpus_of(session.events) if len(devices) > 1 else {},
    )


def _gpus_of(events: Events) -> dict[int, list[int]]:
    gpus = defaultdict(list)
    for each in find_placements(events)[0]:
        gpus[events.processes[each.process].pid].append(events.devices[each.device].id)
    return {pid: sorted(own) for pid, own in gpus.items()}


def check_target(target: Path) -> None:
    """Only an earlier report or an empty file is replaced, and so never a trace."""
    if not target.exists() or (target.is_file() and (is_page(target) or not target.stat().st_size)):
        return
    raise NsysanError(
        f"{target} exists and is not an nsysan report, so it was left alone. "
        "Choose another name, or move it away."
    )


def _write(page: str, target: Path) -> None:
    with atomic(target) as draft:
        draft.write_text(page, "utf-8")
