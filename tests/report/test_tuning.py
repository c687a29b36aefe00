"""The page of `tune`."""

from dataclasses import replace

import pytest
from report.viewer import everything_in

import nsysan
from nsysan._model.events import Notice
from nsysan._results.tuning import KeptEdit, Rung, Tuning, Untried
from nsysan._session.report import write_tuning_report

DIFF = (
    "--- a/train.py\n+++ b/train.py\n@@ -7,3 +7,3 @@\n \n"
    "-\tloader = DataLoader(data)\n+\tloader = DataLoader(data, num_workers=8)  # <b>\n"
    " \tfor batch in loader:\n"
)
SLOWER, CRASHED = "It is 12% slower.", "It crashed: RuntimeError: out of memory."
RESULT = Tuning(
    command="/home/alice/venv/bin/python /home/alice/train.py --key hunter2",
    device="NVIDIA H100",
    isolation="overlay",
    summary="4.00× as fast: 2.00 → 8.00 steps/s, with 8 workers.",
    rungs=[
        Rung([], "as it is", 2, 1.9, 2.1, None, True, "", 3, None),
        Rung(["loader_workers"], "8 workers", 8, 7.9, 8.2, 8.8, True, "It pays.", 2, 4),
        Rung(["copy_stream"], "copy stream", 7.04, 7, 7.1, 9, False, SLOWER, 2, 0.88),
        Rung(["compile"], "torch.compile", None, None, None, None, False, CRASHED, 0, None),
    ],
    changes=[KeptEdit("loader_workers", "train.py:8", "Give the loader `num_workers=8`.", True)],
    arguments=[],
    unreached=None,
    patch="/home/alice/train.patch",
    diff=DIFF,
    check="The first 5 batches were equal.",
    untried=[Untried("tf32", "It changes numerics: give --allow tf32.", 12)],
    remaining=[],
    stopped=None,
    runs=9,
    seconds=90,
    warnings=[],
)


def test_shows_each_trial_beside_its_prediction_and_copies_the_patch(view, tmp_path):
    write_tuning_report(RESULT, tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    assert page.texts(".tuned b.rate") == ["2.00", "8.00", "7.04"]
    assert page.texts(".tuned .gain") == ["4.00×"] and page.texts(".tuned .loss") == ["−12.0%"]
    assert page.text("span.forecast") == "≈ 8.80 10% too high"
    first, kept = (bar.bounding_box()["width"] for bar in page.shown(".measured").all())
    assert kept / first == pytest.approx(4, abs=0.05)
    assert page.texts(".why-dropped dd") == [SLOWER, CRASHED]
    assert page.copied(".code:has(ins)") == DIFF
    assert page.copied(".code") == "git apply ./train.patch\n"
    assert page.fits(480)


def test_shows_what_is_left_what_to_change_by_hand_and_warnings(recorded, tmp_path):
    remaining = nsysan.open(recorded("item")).diagnose().findings
    changes = [KeptEdit("loader_workers", "trainer.py:90", "Pass it 8 workers.", False)]
    warnings = [Notice("no_gpu", "The job used no GPU.")]
    result = replace(
        RESULT, remaining=remaining, changes=changes, warnings=warnings, patch=None, diff=""
    )
    write_tuning_report(result, tmp_path / "page.html")
    text = everything_in(tmp_path / "page.html")
    for said in (remaining[0].summary, "Remove the sync", changes[0].text, warnings[0].message):
        assert said in text
    assert "git apply" not in text


def test_holds_no_argument_home_or_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hf_0123456789")
    diff = DIFF + ' \tlogin("hf_0123456789", "/home/alice/data/set.csv")\n'
    write_tuning_report(replace(RESULT, diff=diff), tmp_path / "page.html")
    text = everything_in(tmp_path / "page.html")
    assert [word for word in ("hunter2", "alice", "hf_0", "set.csv") if word in text] == ["set.csv"]
    # What was redacted would not apply, so only the command can be copied.
    assert text.count('class="copy"') == 1 and "so apply the file" in text


def test_shows_the_arguments_the_break_even_the_checks_and_folds_a_new_file(view, tmp_path):
    first, bundle, *_ = RESULT.rungs
    result = replace(
        RESULT,
        rungs=[first, replace(bundle, peak_memory_bytes=12 * 10**9, parts={"compile": 1.2})],
        arguments=["--workers", "8"],
        start_up_s=42,
        pays_after_steps=112,
        unreached=["train.py:80-91"],
        diff=DIFF + "--- /dev/null\n+++ b/speedups.py\n@@ -0,0 +1 @@\n+import torch\n",
    )
    write_tuning_report(result, tmp_path / "page.html")
    page = view(tmp_path / "page.html")
    assert page.copied(".arguments") == "--workers 8\n"
    assert "pays after 112 steps" in page.text(".speed") and "42 s" in page.text(".break-even")
    assert "peak memory 12.0 GB" in page.text(".tuned") and "+20.0%" in page.text(".shares")
    assert RESULT.check in page.text(".checks") and "train.py:80-91" in page.text(".checks")
    assert "import torch" not in page.text(".patch") and "apply the file" not in page.text(".patch")
    page.click(".added summary")
    page.page.reload()
    page.wait()
    assert "+import torch" in page.text(".added")
