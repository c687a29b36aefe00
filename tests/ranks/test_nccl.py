"""Recordings of real NCCL, in which one rank sleeps 150 ms after `loss.item()`."""

import pytest
from ranks.jobs import MS, Job, slow

import nsysan


def test_ranks_of_one_host_are_not_aligned_steps_apart(recorded):
    # They take turns on one GPU, so a collective ends milliseconds apart on them.
    result = nsysan.ranks(*(recorded(f"nccl-rank{rank}") for rank in (0, 2)), jobs=1)
    assert result.step_count == 20
    assert max(rank.clock_offset_ns for rank in result.ranks) < 50 * MS
    assert not {"clock_skew", "dropped_events"} & {warning.id for warning in result.warnings}


@pytest.mark.slow
def test_a_diagnosis_of_several_ranks_names_the_straggler_and_its_line(recorded):
    result = nsysan.open(recorded("ddp-slow")).diagnose()
    assert "The straggler is pid 8993" in result.summary
    assert result.findings[0].locations[0] == "distributed.py:35"
    assert not any("nsysan ranks" in each.text for each in result.findings[0].advice)


def test_kernels_named_as_communication_show_the_straggler(trace):
    job = Job(2, compute=slow([1], 40 * MS, 10 * MS))
    for rank in range(2):
        job.record(trace, rank, pid=rank + 1, gpu=rank)
    path = trace.sql("UPDATE StringIds SET value = 'my_ring' WHERE value LIKE '%nccl%'").write()
    assert nsysan.ranks(path, jobs=1).straggler is None
    assert nsysan.ranks(path, jobs=1, comm_name="^my_").straggler.pid == 2
    opened = nsysan.open(path)
    assert opened.gaps(comm_name="^my_").devices[0].communication_ns > 0
    assert opened.gaps().devices[0].communication_ns == 0
    with pytest.raises(nsysan.NsysanError, match="No kernel matches --comm-name other"):
        opened.gaps(comm_name="other")
