"""Folders, processes, bad files, and what the command prints."""

import csv
import json
import os
import shutil

import pytest
from ranks.jobs import MS, Job, slow

import nsysan
from nsysan._model.options import Options
from nsysan._render.phrases import UNKNOWN
from nsysan._session.session import Session


@pytest.fixture
def job():
    return Job(3, 6, compute=slow([1], 40 * MS, 10 * MS))


def files(result):
    return [rank.file for rank in result.ranks]


def test_report_its_export_and_other_files_side_by_side(job, tmp_path):
    job.folder(tmp_path)
    for rank in range(3):
        for ending in (".nsys-rep", ".scrubbed.sqlite", ".perfetto.json", ".html"):
            (tmp_path / f"rank{rank}{ending}").write_text("not read")
    (tmp_path / "config.json").write_text("{}")
    result = nsysan.ranks(tmp_path, tmp_path / "rank0.sqlite", jobs=1)
    assert (files(result), result.unreadable) == ([f"rank{n}.sqlite" for n in range(3)], [])


def test_export_older_than_its_report_is_pointed_out(job, tmp_path):
    (job.folder(tmp_path) / "rank1.nsys-rep").write_text("recorded again")
    assert nsysan.ranks(tmp_path, jobs=1).warnings == []
    os.utime(tmp_path / "rank1.sqlite", (0, 0))
    assert [each.id for each in nsysan.ranks(tmp_path, jobs=1).warnings] == ["stale_export"]


def test_two_runs_in_one_folder_are_pointed_out(job, tmp_path):
    job.folder(tmp_path)
    job.folder(tmp_path, file="rank{}-2.sqlite")
    assert "repeated_ranks" in [each.id for each in nsysan.ranks(tmp_path, jobs=1).warnings]


def test_folder_for_each_host(job, tmp_path):
    result = nsysan.ranks(job.folder(tmp_path, file="node{}/trace.sqlite"), jobs=1)
    assert (result.straggler.name, result.straggler.file) == ("node1/trace.sqlite", "trace.sqlite")


def test_profiling_cycles_are_not_ranks(job, tmp_path):
    for rank in range(3):
        for cycle in range(2 + (rank == 0)):
            path = tmp_path / f"host_{rank}.{1700 + cycle}.pt.trace.json"
            job.profile(path, rank, range(2 * cycle, 2 * cycle + 2))
    result = nsysan.ranks(tmp_path, jobs=1)
    assert (len(result.ranks), result.steps) == (3, ["ProfilerStep#2", "ProfilerStep#3"])


@pytest.mark.parametrize("link", ["nccl", "gloo"])
def test_helper_process_is_no_rank(trace, link):
    job = Job(2, compute=slow([0], 40 * MS, 10 * MS), link=link)
    for rank in range(2):
        job.record(trace, rank, pid=10 + rank, gpu=rank)
    for n in range(10):
        trace.kernel(n * 50 * MS, (n * 50 + 45) * MS, "decode", pid=5, device=1)
    result = nsysan.ranks(trace.write())
    assert ([rank.pid for rank in result.ranks], result.straggler.pid) == ([10, 11], 10)
    assert result.ranks[1].compute_ns == pytest.approx(12 * 42 * MS, rel=0.01)
    assert "pid 5" in next(w.message for w in result.warnings if w.id == "helper_processes")


def test_report_for_each_host_with_several_ranks_in_each(new_trace, tmp_path):
    job = Job(4, compute=slow([3], 40 * MS, 10 * MS))
    for host in range(2):
        trace = new_trace()
        for gpu in range(2):
            job.record(trace, 2 * host + gpu, pid=10 + gpu, gpu=gpu, zero=-host * 90 * MS)
        trace.write(tmp_path / f"host{host}.sqlite")
    assert nsysan.ranks(tmp_path, jobs=1).straggler.name == "host1.sqlite pid 11"
    assert [rank.pid for rank in nsysan.ranks(tmp_path, jobs=1, gpu=0).ranks] == [10, 10]


def test_one_process_that_drives_several_gpus(job, trace):
    for rank in range(3):
        job.record(trace, rank, gpu=rank)
    assert nsysan.ranks(trace.write()).straggler.name == "GPU 1"


def test_open_trace_gives_ranks_only_if_it_has_several(recorded):
    assert Session(recorded("rank0"), Options()).ranks is None
    path = recorded("two-processes")
    assert Session(path, Options()).ranks == nsysan.ranks(path)


@pytest.mark.parametrize("size", [0, 9000])
def test_unreadable_rank_is_reported_and_the_rest_go_on(job, tmp_path, cli, size):
    broken = job.folder(tmp_path) / "rank2.sqlite"
    broken.write_bytes(broken.read_bytes()[:size])
    code, out, _ = cli("ranks", tmp_path, "--json", "--jobs", 1)
    result = json.loads(out)
    assert (code, len(result["ranks"]), result["straggler"]["file"]) == (0, 2, "rank1.sqlite")
    assert [each["file"] for each in result["unreadable"]] == ["rank2.sqlite"]
    assert result["warnings"][0]["id"] == "unreadable_rank"
    assert "rank2.sqlite" in cli("ranks", tmp_path, "--jobs", 1).err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--gpu", 5], "No rank runs on GPU 5"),
        (["--step-name", "nothing"], "None of the 3 files could be read"),
        (["--step-name", "("], "not a regular expression"),
        (["--window", "99s:100s"], "None of the 3 files could be read"),
        (["--jobs", 0], "cannot be 0"),
        (["--scheduler", "no-such-scheme://"], "--jobs is for local processes"),
        (["--json", "--csv"], "one format"),
    ],
)
def test_bad_usage(job, tmp_path, cli, flags, said):
    code, out, err = cli("ranks", job.folder(tmp_path), "--jobs", 1, *flags)
    assert (code, out) == (2, "")
    assert said in err


def test_nothing_to_read(tmp_path, cli):
    assert "no trace in it" in cli("ranks", tmp_path).err
    assert cli("ranks", tmp_path / "absent.sqlite").code == 2
    with pytest.raises(nsysan.NsysanError, match="Give a folder"):
        nsysan.ranks()


def test_report_flag_never_replaces_a_trace(job, tmp_path, cli):
    first, *rest = sorted(job.folder(tmp_path).iterdir())
    before = first.read_bytes()
    assert cli("ranks", "--report", first, *rest).code == 2
    assert first.read_bytes() == before


def test_terminal_leads_with_the_answer(recorded, cli):
    code, out, _ = cli("ranks", recorded("rank0"), recorded("rank1"), "--jobs", 1)
    assert code == 0
    assert out.splitlines()[3].startswith("The straggler is rank 1: the other rank waits 59")
    assert "Host work after a sync" in out
    assert f"Next: nsysan diagnose {recorded('rank1')}" in out


def test_terminal_shows_waiting_that_cannot_be_seen_as_unknown(recorded, cli):
    code, out, _ = cli("ranks", recorded("workers"))
    row = next(line for line in out.splitlines() if line.startswith("  workers.sqlite"))
    assert (code, row.split()[-2]) == (0, UNKNOWN)
    assert "only one rank" in out


def test_terminal_shortens_a_long_job_and_csv_does_not(tmp_path, cli):
    Job(30, 3, compute=slow([17], 40 * MS, 20 * MS)).folder(tmp_path)
    rows = [line for line in cli("ranks", tmp_path, "--jobs", 1).out.splitlines() if "%  " in line]
    assert (len(rows), rows[0].split()[1]) == (16, "17")
    table = list(csv.DictReader(cli("ranks", tmp_path, "--csv", "--jobs", 1).out.splitlines()))
    assert [row["rank"] for row in table] == [str(n) for n in range(30)]
    assert [row["rank"] for row in table if row["straggler"] == "True"] == ["17"]


def test_file_names_stay_text(recorded, tmp_path, cli):
    shutil.copy(recorded("rank0"), tmp_path / "=a\x1b[2J.sqlite")
    shutil.copy(recorded("rank1"), tmp_path / "[red]<b>\x1b[2J.sqlite")
    _, out, err = cli("ranks", tmp_path, "--jobs", 1)
    assert "\x1b" not in out + err
    assert "[red]<b>" in out
    assert "\n'=a" in cli("ranks", tmp_path, "--csv", "--jobs", 1).out
    assert "[red]<b>" not in nsysan.ranks(tmp_path, jobs=1)._repr_html_()


def test_report_flag_refuses_a_foreign_page_before_the_analysis(job, tmp_path, cli):
    (page := tmp_path / "notes.html").write_text("mine")
    code, out, err = cli("ranks", job.folder(tmp_path), "--report", page)
    assert (code, out, page.read_text()) == (2, "", "mine")
    assert "not an nsysan report" in err
