"""Advice speaks of this program, and a plan can be followed to the letter."""

import json
import re
from functools import partial

import pytest
from analysis import jobs, networks
from analysis.loop import COMPUTE, MS, Loop

import nsysan
from nsysan._analysis.replay.scenarios import find_link

PYTORCH = re.compile(r"torch\.|DataLoader|PYTORCH_|loss\.item|CudaPrefetcher|nsysan\.torch")
FAULTS = [
    jobs.loads_inline,
    jobs.copies_pageable,
    jobs.copies_pinned,
    jobs.logs,
    jobs.checkpoints,
    jobs.empties_cache,
    jobs.downloads,
    jobs.tiny,
    jobs.uploads_values,
]


def advised(result):
    given = [a for f in result.findings for a in f.advice] + [row.advice for row in result.plan]
    return " ".join(f"{each.text} {each.code or ''}" for each in given)


@pytest.mark.parametrize("job", FAULTS)
@pytest.mark.parametrize(
    ("name", "framework"), [("XlaModule", "jax"), ("tf_step", "tensorflow"), ("solve", None)]
)
@pytest.mark.slow
def test_other_programs_hear_nothing_of_pytorch(job, name, framework, trace):
    result = Loop(trace.range(name, 0, 10), pytorch=False).run(job).open().diagnose()
    assert (result.framework, bool(advised(result))) == (framework, True)
    assert not PYTORCH.search(advised(result))


def test_a_loop_without_a_loader_is_not_told_to_change_one(play):
    result = play(jobs.loads_inline, nvtx=False).diagnose()
    assert "DataLoader" not in json.dumps(result.to_dict())
    assert "CudaPrefetcher" not in advised(result)


def test_many_small_copies_are_to_become_one(play):
    result = play(jobs.uploads_values).diagnose()
    assert "200 copies of 16 B a step" in result.summary
    assert result.plan[0].fix == "merge_copies"
    assert result.plan[0].steps_per_s == pytest.approx(200, rel=0.05)


def test_weights_are_no_batch(play):
    result = play(jobs.offloads).diagnose()
    assert (result.verdict, result.plan) == ("unoverlapped_copy", [])
    assert "12 copies of 60.0 MB" in result.summary
    assert "next batch" not in advised(result)


def test_a_wait_for_requests_is_no_loader(play):
    def serves(loop, n):
        with loop.range("await requests"):
            loop.os("sem_clockwait", 100 * (n % 5 == 3))
        loop.upload(1, pinned=True)
        loop.compute(20)
        loop.sync()

    result = play(serves).diagnose()
    assert '"await requests"' in result.findings[0].advice[0].text
    assert (result.findings[0].fixes, result.plan) == ([], [])


def test_reading_is_not_saving(play):
    def reads(loop, n):
        loop.compute(20)
        loop.os("read", 40)

    said = advised(play(reads).diagnose())
    assert ("pipe" in said, "save" in said.lower()) == (True, False)


def test_a_subprocess_for_each_batch_is_no_restart_of_workers(play):
    def shells_out(loop, n):
        with jobs.fetch(loop, n, num_workers=0):
            loop.os("vfork", 50)
        loop.compute(20)

    said = advised(play(shells_out).diagnose())
    assert ("subprocess" in said, "persistent" in said) == (True, False)


@pytest.mark.parametrize("launches", [True, False])
def test_an_operator_is_on_the_cpu_only_if_it_launches_nothing(launches, play):
    def operates(loop, n):
        loop.compute(20)
        with loop.range("aten::sort"):
            loop.work(40)
            loop.compute(0.1, kernels=int(launches))

    assert ("off the CPU" in advised(play(operates).diagnose())) != launches


def test_many_views_are_dispatch_and_no_work_on_the_cpu(play):
    def reshapes(loop, n):
        loop.compute(1)
        for _ in range(100):
            with loop.range("aten::view"):
                loop.work(0.05)

    assert play(reshapes, 6).diagnose().findings[0].advice[0].text.startswith("Call fewer")


@pytest.mark.parametrize(("woken_after", "verdict"), [(0.3, "host_sync"), (9, "host_bound")])
def test_a_wait_that_the_gpu_ends_by_a_host_function_is_a_sync(woken_after, verdict, trace):
    def awaits_result(loop, n):
        loop.compute(2, kernels=2)
        loop.cuda("cuLaunchHostFunc", 0.005)
        loop.os("futex", 2 + woken_after)

    result = Loop(trace.range("XlaModule", 0, 10), pytorch=False).run(awaits_result).open()
    assert result.diagnose().verdict == verdict
    assert ("block_until_ready" in advised(result.diagnose())) == (verdict == "host_sync")


@pytest.mark.parametrize(("sleep", "first"), [(5, "Remove the sync"), (150, "Remove the sleep")])
def test_without_a_plan_work_that_compute_cannot_hide_comes_first(sleep, first, play):
    def naps(loop, n):
        loop.compute(20)
        loop.collective(0.01)
        loop.item()
        loop.os("clock_nanosleep", sleep)

    result = play(naps).diagnose()
    assert (result.plan, result.findings[0].advice[0].text[: len(first)]) == ([], first)


def test_a_step_with_collectives_gets_no_graph_to_paste(play):
    def reduces(loop, n):
        jobs.tiny(loop, n)
        loop.collective(0.01)

    said = advised(play(reduces).diagnose())
    assert ("CUDA graph" in said, "GraphedStep" in said) == (True, False)


def test_the_plan_for_a_grad_scaler_counts_all_that_the_fused_optimizer_does(recorded, cli):
    trace = nsysan.open(recorded("scaler"))
    result = trace.diagnose()
    assert [row.fix for row in result.plan] == ["fused_optimizer", "cuda_graph"]
    assert result.plan[0].steps_per_s == trace.predict("fused_optimizer").steps_per_s.expected
    assert 1.4 * result.trace.steps_per_s < result.plan[0].steps_per_s < result.plan[1].steps_per_s
    assert result.plan[1].high <= result.ceiling_steps_per_s
    assert "Fuse the optimizer" not in cli("diagnose", recorded("scaler")).out


def test_without_kernels_there_is_no_share_of_compute_and_no_advice(play):
    def copies(loop, n):
        loop.upload(10)
        loop.work(20)

    result = play(copies).diagnose()
    assert result.summary.startswith("Inconclusive: no kernel was recorded")
    assert (bool(result.findings), advised(result)) == (True, "")


def test_no_workers_are_added_once_the_cores_are_used_up(play):
    result = play(partial(jobs.starved, num_workers=32)).diagnose()
    assert "more cannot help" in result.summary
    assert (result.findings[0].fixes, result.plan) == ([], [])


@pytest.mark.parametrize(("samples", "fits"), [(60_000, True), (10**7, False)])
def test_a_small_data_set_can_live_on_the_gpu(samples, fits, play):
    result = play(partial(jobs.starved, samples=samples)).diagnose()
    assert ("take about 600 MB" in advised(result)) == fits
    assert result.samples_per_s == pytest.approx(100 * result.trace.steps_per_s)


@pytest.mark.parametrize(("iterable", "warned"), [(True, True), (None, True), (False, False)])
def test_workers_come_with_a_word_on_sharding_unless_it_cannot_matter(iterable, warned, play):
    assert ("shard" in advised(play(partial(jobs.starved, iterable=iterable)).diagnose())) == warned


def test_the_trainer_gets_its_own_option(play):
    result = play(partial(jobs.starved, via="transformers/trainer.py:9")).diagnose()
    assert "dataloader_num_workers=" in result.findings[0].advice[0].text
    assert "DataLoader(" not in advised(result)


def test_later_rows_keep_to_the_workers_that_the_first_prints(play):
    def light(loop, n):
        with jobs.fetch(loop, n):
            loop.os("sem_clockwait", 6)
        jobs.tiny(loop, n)

    result = play(light).diagnose()
    workers = int(re.search(r"\d+", result.plan[0].title)[0])
    assert [row.fix for row in result.plan] == ["loader_workers", "cuda_graph"]
    assert result.plan[1].steps_per_s == pytest.approx(
        result.trace.steps_per_s * workers / 2, rel=0.02
    )
    assert f"{workers} workers" in result.plan[1].assumes


@pytest.mark.parametrize("job", FAULTS)
def test_no_range_passes_the_limit_and_findings_keep_the_plans_order_and_names(job, play):
    result = play(job).diagnose()
    order = [row.fix for row in result.plan]
    for row in result.plan:
        assert row.low <= row.steps_per_s <= row.high <= result.ceiling_steps_per_s
        assert row.advice.text.startswith(row.title)
    planned = [fix for fix in result.findings[0].fixes if fix in order]
    assert planned == sorted(planned, key=order.index) != []


def test_a_graph_waits_for_the_sync_inside_the_step_to_go(play):
    result = play(jobs.trains(jobs.syncs_inside)).diagnose()
    assert [row.title for row in result.plan] == [
        "Use a fused optimizer",
        "Replay the whole step as a CUDA graph",
    ]
    assert not any(advice.code for advice in result.findings[0].advice)
    assert "GraphedStep" in result.plan[1].advice.code


def test_reading_the_loss_after_the_step_forbids_no_graph(play):
    def reads_after(loop, n):
        jobs.tiny(loop, n)
        loop.item()

    assert play(reads_after).diagnose().plan[0].fix == "cuda_graph"


def test_persistent_workers_remove_the_whole_restart(play):
    def short_epochs(loop, n):
        with jobs.fetch(loop, n, num_workers=16):
            loop.os("fork", 200 * (n % 5 == 0)) if n % 5 == 0 else loop.work(0.01)
        loop.compute(20)

    assert play(short_epochs).diagnose().plan[0].steps_per_s == pytest.approx(50, rel=0.02)


def test_time_in_the_compiler_is_a_finding_of_its_own(play):
    def recompiles(loop, n):
        if n in (3, 7, 8):
            with loop.range("_compile.compile_inner (dynamo_timed)"):
                loop.work(900)
        jobs.reads_loss_only(loop, n)

    result = play(recompiles).diagnose()
    assert (result.verdict, result.plan[0].title) == ("compiling", "Stop recompiling")


def test_launches_that_wait_for_their_kernels(play):
    def blocking(loop, n):
        for _ in range(20):
            loop.work(0.04)
            loop._enqueue(loop.trace.kernel, COMPUTE, 0.1 * MS, holds=True)

    result = play(blocking).diagnose()
    assert (result.verdict, result.plan) == ("launch_blocking", [])


@pytest.mark.parametrize(
    ("steps", "slow", "told"),
    [
        (20, range(6, 12), "fell on 6 steps in a row, 50"),
        (3, [0], "once, for 50.0 ms, in the first step"),
    ],
)
def test_a_cost_is_told_on_the_steps_that_it_fell_on(steps, slow, told, play):
    def uneven(loop, n):
        loop.work(50 * (n in slow))
        jobs.reads_loss_only(loop, n)

    assert told in play(uneven, steps).diagnose().summary


def test_small_findings_fold_into_a_sentence(trace, cli):
    def mostly_loads(loop, n):
        with loop.range("get batch"):
            loop.work(400)
        loop.upload(60)
        loop.compute(20)

    out = cli("diagnose", Loop(trace).run(mostly_loads).write()).out
    assert "Each under 3%: blocking_h2d_copy (1." in out
    assert "2. blocking_h2d_copy" not in out


@pytest.mark.parametrize(
    ("gpu", "rate"),
    [
        ("Quadro RTX 5000", 12),
        ("NVIDIA RTX 5000 Ada Generation", 25),
        ("Quadro RTX 4000", 12),
        ("NVIDIA GeForce RTX 5090", 55),
    ],
)
def test_the_link_goes_by_the_cards_generation(gpu, rate, trace):
    assert find_link(trace.kernel(0, 1).events(), gpu).rates[1] == rate


@pytest.mark.parametrize(
    ("via", "option"),
    [("transformers/trainer.py:9", "`bf16=True`"), ("lightning/fit.py:9", '"bf16-mixed"')],
)
def test_a_trainer_gets_its_own_option_for_an_opportunity(via, option, play):
    def step(loop, n):
        with jobs.fetch(loop, n, via=via):
            loop.work(0.01)
        networks.launch(loop, (networks.TF32_GEMM, 20))

    (found,) = play(step).diagnose().opportunities
    assert (option in found.advice.text, found.advice.code) == (True, None)


@pytest.mark.parametrize(("write_ms", "ending"), [(40, "background"), (200, "1/4 as often")])
def test_saves_become_rarer_where_a_background_writer_would_fall_behind(write_ms, ending, play):
    def saves(loop, n):
        loop.compute(20)
        if n % 5 == 2:
            loop.download(2 * write_ms)
            loop.os("write", write_ms)

    assert play(saves).diagnose().plan[0].title.endswith(ending)
