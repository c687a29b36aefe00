"""Each trap is told where it is, and nowhere else."""

import re
from functools import partial
from pathlib import Path

import pytest
from analysis.loop import Loop
from support.fixtures import DATA
from traps.scenes import SCENES

import nsysan
from nsysan._analysis.findings.registry import KIND_BY_ID
from nsysan._analysis.fixes.registry import FIXES
from nsysan._analysis.traps.registry import TRAPS
from nsysan._analysis.traps.trap import KERNELS

ROOT = Path(__file__).parents[2]
# What the recordings hold, by their programs' source. All others have no trap.
RECORDED = {
    "breaks": {"graph_breaks"},
    "lit": {"metrics_each_step", "lightning_logging"},
    "scaler": {"grad_scaler"},
}


def told(result):
    lines = " ".join(line for finding in result.findings for line in finding.evidence)
    titles = {each.title for each in result.opportunities}
    in_kernels = {id_ for id_, t in TRAPS.items() if KERNELS in t.findings and t.title in titles}
    return in_kernels | set(re.findall(r"known trap `(\w+)`", lines))


@pytest.fixture
def diagnose(trace):
    def diagnose(name, hit):
        # Kernels have a large grid, unless their scene says otherwise.
        trace.kernel = partial(trace.kernel, grid=1000)
        trace.sql("UPDATE TARGET_INFO_GPU SET smCount = 132")
        return Loop(trace).run(partial(SCENES[name], hit=hit), steps=8).open().diagnose()

    return diagnose


@pytest.mark.parametrize("name", SCENES)
def test_a_trap_is_told_and_its_fix_comes_first(name, diagnose):
    trap, result = TRAPS[name.partition("__")[0]], diagnose(name, hit=True)
    assert told(result) == {trap.id}
    first = [finding.advice[0].text for finding in result.findings if finding.advice]
    assert any(
        trap.detail in text for text in first + [o.advice.text for o in result.opportunities]
    )


@pytest.mark.parametrize("name", SCENES)
def test_a_near_miss_is_no_trap(name, diagnose):
    assert told(diagnose(name, hit=False)) == set()


def test_every_trap_has_a_scene_and_a_row_in_the_docs():
    rows = re.findall(r"(?m)^\| `(\w+)`", (ROOT / "docs/traps.md").read_text())
    assert {name.partition("__")[0] for name in SCENES} == set(TRAPS)
    assert sorted(rows) == sorted(TRAPS)


def test_the_docs_mark_the_traps_that_no_recording_here_shows():
    marked = re.findall(r"(?m)^\| `(\w+)` [○◐]", (ROOT / "docs/traps.md").read_text())
    files = {file.name.partition(".")[0] for file in (DATA / "traps").glob("*.hit.*")}
    assert set(marked) == set(TRAPS) - files.union(*RECORDED.values())


def test_traps_name_only_findings_and_fixes_that_exist():
    assert {id_ for t in TRAPS.values() for id_ in t.findings} <= {*KIND_BY_ID, KERNELS}
    assert {id_ for t in TRAPS.values() for id_ in (t.fix, t.through)} <= {*FIXES, None}
    assert not set(TRAPS) & set(FIXES)  # both are ids of opportunities


@pytest.mark.parametrize("name", sorted(p.name.partition(".")[0] for p in DATA.glob("*.sqlite.xz")))
@pytest.mark.slow
def test_recordings_show_their_own_traps_and_no_other(name, recorded):
    assert told(nsysan.open(recorded(name)).diagnose()) == RECORDED.get(name, set())


@pytest.mark.parametrize("file", sorted((DATA / "traps").iterdir()), ids=lambda file: file.name)
@pytest.mark.slow
def test_a_trap_is_told_where_a_gpu_ran_into_it_and_not_where_it_just_missed(file):
    id_, kind, *_ = file.name.split(".")
    assert (id_ in told(nsysan.open(file).diagnose())) == (kind == "hit")


def test_a_trap_that_is_not_modelled_leaves_no_plan_of_other_fixes(diagnose):
    result = diagnose("cudnn_benchmark_search", hit=True)
    assert (result.verdict, result.plan, result.findings[0].fixes) == ("compiling", [], [])


def test_a_slow_kernel_has_a_bound_and_no_promise(diagnose, trace, cli):
    result = diagnose("unaligned_products", hit=True)
    (found,) = result.opportunities
    assert (found.steps_per_s.expected, found.compute_speedup.expected) == (None, None)
    assert (found.share, found.compute_speedup.high) == pytest.approx((1 / 3, 1.5), rel=0.01)
    assert "but 33% of that is matrix products on slow kernels" in result.summary
    for flags in ([], ["--markdown"]):
        assert "multiple of 8" in cli("diagnose", trace.write(), *flags).out


def test_who_calls_fused_attention_already_is_not_told_to(diagnose):
    found = {each.id: each for each in diagnose("attention_math", hit=True).opportunities}
    assert found["fused_attention"].advice.code is None
    assert found["fused_attention"].gain > 1


@pytest.mark.parametrize(
    ("id_", "kind"), [("metric_checks", "BinaryAccuracy"), ("metric_nan_check", "MeanMetric")]
)
@pytest.mark.slow
def test_each_metrics_remedy_is_one_that_it_takes(id_, kind):
    metrics = pytest.importorskip("torchmetrics")
    kinds = vars(metrics) | vars(metrics.classification)
    name, value = TRAPS[id_].detail.split("`")[1].split("=")
    assert getattr(eval(f"{kind}({name}={value})", kinds), name) == eval(value)
