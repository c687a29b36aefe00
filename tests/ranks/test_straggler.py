"""Who is blamed, for what, and when nobody is."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from pytest import approx
from ranks.jobs import HIDDEN, MS, TRANSFER, Job, always, slow

import nsysan
from nsysan._analysis.ranks.blame import assign_blame


def analyse(*paths, **view):
    return nsysan.ranks(*paths, jobs=1, **view)


def ids(result):
    return [warning.id for warning in result.warnings]


def test_recorded_ranks_in_two_files(recorded):
    result = analyse(recorded("rank0"), recorded("rank1"))
    assert (result.straggler.file, result.straggler.pid) == ("rank1.sqlite", 2623)
    assert result.straggler.cost_per_step_ns == approx(60 * MS, rel=0.03)
    assert result.straggler.excess[0].name == "host_compute"
    assert [rank.verdict for rank in result.ranks] == ["waiting_on_peer", "host_sync"]
    assert [rank.steps_per_s for rank in result.ranks] == approx([8.957, 8.93], rel=0.005)


def test_recorded_ranks_in_one_report_each_get_their_own_budget(recorded):
    result = analyse(recorded("two-processes"))
    assert (result.straggler.file, result.straggler.pid) == ("two-processes.sqlite", 2513)
    assert [rank.verdict for rank in result.ranks] == ["waiting_on_peer", "host_sync"]
    assert [r.compute_ns / r.step_count for r in result.ranks] == approx([50 * MS] * 2, rel=0.02)
    assert result.clock == "shared"


def test_the_blame_follows_the_events_not_the_file_names(recorded, tmp_path):
    shutil.copy(recorded("rank1"), tmp_path / "rank0.sqlite")
    shutil.copy(recorded("rank0"), tmp_path / "rank1.sqlite")
    assert analyse(tmp_path).straggler.file == "rank0.sqlite"


def test_recorded_ranks_without_call_stacks(recorded, tmp_path):
    for name in ("rank0", "rank1"):
        with closing(sqlite3.connect(shutil.copy(recorded(name), tmp_path))) as db:
            db.execute("DROP TABLE OSRT_CALLCHAINS")
    result = analyse(tmp_path)
    assert (result.straggler.rank, ids(result)[0]) == (1, "waiting_inferred")
    assert result.straggler.doing.startswith("Host work after a sync")
    assert result.ranks[0].waiting_ns == approx(600 * MS, rel=0.03)
    assert sum(result.ranks[0].by_step.waiting_ns) == result.ranks[0].waiting_ns


def test_file_of_another_run_is_not_blamed(recorded, tmp_path):
    Job(3, 20, compute=always(15 * MS), link="gloo").write(tmp_path, 2)
    result = analyse(recorded("rank0"), recorded("rank1"), tmp_path)
    assert (result.straggler.file, result.step_count) == ("rank1.sqlite", 10)
    assert "ranks_apart" in ids(result)


def test_program_without_nccl_beside_the_job_is_not_blamed(tmp_path):
    Job(2, compute=always(10 * MS)).folder(tmp_path)
    Job(3, compute=always(14 * MS), link="unnamed").write(tmp_path, 2)
    result = analyse(tmp_path)
    assert (result.straggler, result.ranks[2].by_step) == (None, None)
    assert ids(result)[0] == "ranks_without_nccl"


def test_slow_gpu_has_the_shortest_collectives(tmp_path):
    result = analyse(Job(compute=slow([2], 40 * MS, 10 * MS)).folder(tmp_path))
    late = result.straggler
    assert (result.verdict, late.rank, late.late_steps) == ("straggler", 2, 12)
    assert late.cost_per_step_ns == approx(10 * MS, rel=0.02)
    assert "throttled" in late.doing
    assert {each.kind for each in late.excess} == {"budget", "kernel"}
    exposed = [rank.communication_ns / 12 for rank in result.ranks]
    assert exposed == approx([14 * MS, 14 * MS, TRANSFER, 14 * MS], rel=0.02)
    assert {rank.communication_hidden_ns for rank in result.ranks} == {12 * HIDDEN}


@pytest.mark.parametrize("link", ["nccl", "gloo", "unnamed"])
def test_slow_loader(tmp_path, link):
    result = analyse(Job(load=slow([0], MS, 15 * MS), link=link).folder(tmp_path))
    assert result.straggler.rank == 0
    assert result.straggler.cost_per_step_ns == approx(15 * MS, rel=0.02)
    assert "next batch" in result.straggler.doing
    assert ("waiting_inferred" in ids(result)) == (link == "unnamed")


@pytest.mark.parametrize("link", ["nccl", "gloo"])
def test_pytorch_profiler_ranks_are_numbered_by_their_contents(tmp_path, link):
    job = Job(load=slow([1], MS, 15 * MS), link=link)
    for rank, name in enumerate("dcba"):
        job.profile(tmp_path / f"{name}.json.gz", rank)
    result = analyse(tmp_path)
    assert (result.straggler.name, result.straggler.file) == ("rank 1", "c.json.gz")
    assert result.straggler.cost_per_step_ns == approx(15 * MS, rel=0.02)


@pytest.mark.parametrize("ranks", [2, 5])
@pytest.mark.parametrize("late", [[7], [3, 7, 11], [1, 3, 5, 7, 9, 11]])
def test_late_in_some_steps_only(tmp_path, ranks, late):
    job = Job(ranks, load=slow([1], MS, 50 * MS, lambda step: step in late))
    result = analyse(job.folder(tmp_path))
    assert (result.straggler.rank, result.straggler.late_steps) == (1, len(late))
    assert result.straggler.cost_ns == approx(len(late) * 50 * MS, rel=0.03)
    waits = result.ranks[0].by_step.waiting_ns
    assert [step for step, ns in enumerate(waits) if ns > 25 * MS] == late


def test_second_slow_rank_is_named_too(tmp_path):
    job = Job(6, compute=lambda rank, step: {1: 55, 4: 60}.get(rank, 40) * MS)
    result = analyse(job.folder(tmp_path))
    assert result.straggler.rank == 4
    assert result.summary.endswith("wins less: rank 1.")


def test_rank_with_more_kernels_is_given_more_work(tmp_path):
    job = Job(3, compute=slow([0], 40 * MS, 20 * MS))
    job.folder(tmp_path)
    job.kernels = 6
    job.write(tmp_path, 0)
    assert "more work" in analyse(tmp_path).straggler.doing


@pytest.mark.parametrize("link", ["nccl", "gloo"])
@pytest.mark.parametrize("load", [MS, 30 * MS])
def test_alike_ranks_have_no_straggler_however_slow_they_all_are(tmp_path, link, load):
    result = analyse(Job(load=always(load), link=link, jitter=0.01).folder(tmp_path))
    assert (result.verdict, result.straggler) == ("balanced", None)


def test_ranks_that_take_turns_have_no_straggler(tmp_path):
    job = Job(load=lambda rank, step: MS + 30 * MS * (step % 4 == rank))
    result = analyse(job.folder(tmp_path))
    assert result.straggler is None
    assert "take turns" in result.summary


def test_one_quick_rank_makes_no_straggler_of_the_rest(tmp_path):
    result = analyse(Job(compute=slow([0, 1, 3], 20 * MS, 20 * MS)).folder(tmp_path))
    assert (result.verdict, result.straggler) == ("inconclusive", None)
    assert "rank 2 waits" in result.summary


def test_rank_whose_profiler_started_last_is_not_blamed(tmp_path):
    early = {rank: {"early": 300 * MS} for rank in (0, 1, 2)}
    assert analyse(Job().folder(tmp_path, early)).verdict == "balanced"


def test_straggler_whose_profiler_started_first_is_still_found(tmp_path):
    job = Job(2, compute=slow([1], 40 * MS, 10 * MS))
    result = analyse(job.folder(tmp_path, {1: {"early": 300 * MS}}))
    assert result.straggler.rank == 1
    assert result.straggler.cost_per_step_ns == approx(10 * MS, rel=0.03)


def test_late_only_in_the_first_step_cannot_tell(tmp_path):
    result = analyse(Job(load=slow([3], MS, 200 * MS, lambda step: not step)).folder(tmp_path))
    assert (result.verdict, result.straggler) == ("inconclusive", None)
    assert "rank 3 is late only at the start" in result.summary


def test_ranks_that_never_wait_cannot_tell(new_trace, tmp_path):
    for rank, length in enumerate([10 * MS, 10 * MS, 12 * MS]):
        trace = new_trace()
        for step in range(6):
            start = step * length
            trace.range(f"step {step}", start, start + length)
            trace.kernel(start + 9, start + length, launch=(start + 1, start + 5))
        trace.write(tmp_path / f"rank{rank}.sqlite")
    result = analyse(tmp_path)
    assert (result.verdict, result.straggler) == ("inconclusive", None)
    assert "The slowest is rank 2" in result.summary


def test_alike_ranks_may_be_waiting_for_one_that_is_missing(tmp_path):
    Job(compute=slow([2], 40 * MS, 30 * MS)).folder(tmp_path)
    (tmp_path / "rank2.sqlite").unlink()
    result = analyse(tmp_path)
    assert (result.verdict, ids(result)) == ("inconclusive", ["missing_ranks"])


def test_one_rank_alone_cannot_tell(recorded):
    result = analyse(recorded("rank1"))
    assert (result.verdict, result.straggler, len(result.ranks)) == ("inconclusive", None, 1)


def blamed(ranks, steps, jitter, extra, seed):
    own = 100 * MS * np.random.default_rng(seed).normal(1, jitter, (ranks, steps))
    own[1] += extra * 100 * MS
    length = np.tile(own.max(axis=0) + TRANSFER, (ranks, 1))
    blame = assign_blame(length.astype(np.int64), (length - own).astype(np.int64), steps=True)
    return blame.suspect if blame.pattern == "straggler" else None


@pytest.mark.parametrize("ranks", [2, 8, 256])
@pytest.mark.parametrize("steps", [3, 10, 50])
def test_jitter_alone_is_not_blamed_but_a_slow_rank_within_it_is(ranks, steps):
    alarms = [blamed(ranks, steps, 0.02, 0, seed) for seed in range(100)]
    found = [blamed(ranks, steps, 0.02, 0.12, seed) for seed in range(100)]
    assert (set(alarms), set(found)) == ({None}, {1})
