import pytest

import nsysan
from nsysan._demo import unpack

# What each workload printed when it was recorded.
PRINTED = [1.633, 6.786, 15.318, 16.077, 16.143]
VERDICTS = ["input_pipeline", "blocking_h2d_copy", "unoverlapped_copy", "healthy", "healthy"]


def test_the_traces_climb_the_ladder(tmp_path):
    runs = nsysan.compare(*unpack(tmp_path)).runs
    assert [run.steps_per_s for run in runs] == pytest.approx(PRINTED, rel=0.03)
    assert [run.verdict for run in runs] == VERDICTS


@pytest.mark.slow
def test_demo_can_be_run_again(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = cli("demo"), cli("demo")
    assert first == second
    assert first.code == 0
    assert "Next: nsysan diagnose nsysan-demo/baseline.sqlite" in first.out
    assert (tmp_path / "nsysan-demo" / "ladder.html").stat().st_size


def test_demo_keeps_a_trace_of_the_users_own(cli, tmp_path):
    (tmp_path / "async.sqlite").write_text("mine")
    code, _, err = cli("demo", "-o", tmp_path)
    assert code == 2
    assert "async.sqlite exists" in err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"async.sqlite": "mine"}
