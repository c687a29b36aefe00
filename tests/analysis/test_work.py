"""Memory, useful work and their advice, from a timeline with the probe's marks."""

import json
from contextlib import contextmanager

import pytest
from analysis.loop import COMPUTE, MS, Loop

HOOK = {"domain": "nsysan.v1"}
GB = 10**9
GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64"
MEMORY = {"peak": 5 * GB, "reserved": 6 * GB, "total": 150 * GB, "room": 140 * GB, "batch": 8}
MEMORY |= {"weights": 2 * GB, "fixed": 2 * GB, "activations": 3 * GB}
PADDED = {"text": {"positions": 32768, "tokens": 6900, "trimmed": 14000}}
LORA = {
    **MEMORY,
    **PADDED,
    "flops": 80 * 10**12,
    "recomputed": 30 * 10**12,
    "spared": 12 * GB,
    "checkpoint": ["lora.py:65", "transformers/modeling_layers.py:123"],
    "lines": [
        ["lora.py:65", "transformers/loss/loss_utils.py:55", 2 * GB],
        ["lora.py:28", None, GB],
    ],
    "over_step": [2 * GB, 3 * GB, 5 * GB, 4 * GB] * 4,
    "trained": [["Net.blocks.*.mlp.weight", 3000, 0], ["Net.head.weight", 1000, 0]],
    "repeats": {"Net": 1, "Net.blocks": 1, "Net.blocks.*": 2, "Net.blocks.*.mlp": 2, "Net.head": 1},
}


def launch(loop, ms, name=GEMM, kernels=4, dispatch=0.02):
    for _ in range(kernels):
        loop.work(dispatch)
        loop._enqueue(loop.trace.kernel, COMPUTE, ms * MS / kernels, name=name)


@contextmanager
def marked(loop, kind, **fields):
    with loop.range(f"{kind} {json.dumps(fields)}" if fields else kind, **HOOK):
        yield


def layers(loop):
    for kind, name, ms in [
        *[("forward", "blocks.*", 10), ("forward", "blocks.*.mlp", 40)] * 2,
        ("forward", "head", 30),
        ("backward", "head", 46),
        *[("recompute", "blocks.*.mlp", 50), ("backward", "blocks.*.mlp", 60)] * 2,
    ]:
        with marked(loop, f"module_{kind}", call=f"Net.{name}"):
            launch(loop, ms)


def job(trace, probe, body=lambda loop: launch(loop, 396), warm_up=None, update=4, kind="step"):
    """By default a step takes 400 ms, and the GPU is always busy."""
    loop = Loop(trace)
    if warm_up:
        with marked(loop, "warmup_step", n=3):
            warm_up(loop)
        loop.sync()
    for n in range(10, 22):
        with marked(loop, kind, n=n):
            body(loop)
            with marked(loop, "optimizer"):
                launch(loop, update, "multi_tensor_apply_kernel<FusedAdam>", kernels=1)
    loop.sync()
    if probe is not None:
        trace.mark(f"probe {json.dumps(probe)}", loop.now, **HOOK)
    return trace


def diagnose(*args, **more):
    return job(*args, **more).open().diagnose()


def test_padded_job_with_checkpoints_is_told_of_both_before_anything_else(trace, cli):
    code, out, _ = cli("diagnose", job(trace, LORA, warm_up=layers).write())
    words = " ".join(out.split())
    assert code == 0
    assert "but 79% of the tokens are padding, and checkpointing takes 25% of kernel time." in words
    assert "5.00 GB at its peak, of 150 GB" in words
    assert words.index("Pad each batch") < words.index("Turn off activation checkpointing")
    assert "`gradient_checkpointing_enable()`" in words
    assert len(out.splitlines()) <= 32


def test_small_saving_does_not_displace_kernels_that_would_gain_more(trace):
    text = {"positions": 1000, "tokens": 750, "trimmed": 800}
    result = diagnose(
        trace, {"text": text}, lambda loop: launch(loop, 396, "ampere_sgemm_128x64_nn")
    )
    assert [each.id for each in result.work.savings] == ["less_padding"]
    assert ("float32" in result.summary, "padding" in result.summary) == (True, False)


def test_gains_follow_from_the_work_that_is_left_out(trace):
    padding, checkpoints = diagnose(trace, LORA, warm_up=layers).work.savings
    assert padding.gain.expected == pytest.approx(400 / (4 + 396 * 14000 / 32768), rel=0.01)
    assert checkpoints.gain.expected == pytest.approx(400 / 300, rel=0.01)
    assert padding.gain.low < padding.gain.expected < padding.gain.high
    assert (bool(padding.recipe), checkpoints.recipe) == (True, None)


def test_rates_are_counts_times_steps(trace):
    work = diagnose(trace, LORA).work
    assert work.tokens_per_s == pytest.approx(6900 * 2.5, rel=0.001)
    assert work.padding_share == pytest.approx(1 - 6900 / 32768)
    assert (work.precision, work.peak_flops_per_s) == ("bfloat16", 989e12)
    assert work.mfu == pytest.approx(80 * 2.5 / 989, rel=0.001)
    assert work.recompute_share == pytest.approx(30 / 110)


def test_flops_of_an_unusually_long_step_are_scaled_to_the_mean(trace):
    work = diagnose(trace, LORA | {"usual_size": 0.5}).work
    assert work.flops_per_step == 40 * 10**12


@pytest.mark.parametrize("gpu", ["Some New GPU", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"])
def test_unknown_gpu_gets_flops_and_no_share(trace, gpu):
    work = diagnose(trace.gpu_name(gpu), LORA).work
    assert (work.flops_per_step, work.mfu) == (LORA["flops"], None)
    assert "no published peak" in work.unknown["mfu"]


def test_count_over_the_peak_gives_no_share(trace):
    work = diagnose(trace, {"flops": 10**15}).work
    assert (work.mfu, list(work.unknown)) == (None, ["mfu"])


@pytest.mark.parametrize("kernel", ["triton_tem_fused_mm_0", "flash_fwd_kernel"])
def test_products_that_no_operator_shows_leave_flops_unknown(trace, kernel):
    work = diagnose(trace, LORA, lambda loop: (launch(loop, 300), launch(loop, 96, kernel))).work
    assert (work.flops_per_step, list(work.unknown)) == (None, ["flops_per_step"])


def test_modules_form_a_tree_with_the_time_of_the_kernels_that_they_launched(trace):
    result = diagnose(trace, LORA, warm_up=layers)
    rows = [
        (m.name, m.count, m.forward_ns // MS, m.recompute_ns // MS, m.backward_ns // MS)
        for m in result.work.modules
    ]
    assert rows == [
        ("Net", 1, 130, 100, 166),
        ("Net.blocks", 1, 100, 100, 120),
        ("Net.blocks.*", 2, 100, 100, 120),
        ("Net.blocks.*.mlp", 2, 80, 100, 120),
        ("Net.head", 1, 30, 0, 46),
    ]
    assert [each.optimizer_ns for each in result.work.parameters] == [3 * MS, MS]
    assert result.trace.step_count == 12


def test_probed_step_does_not_count_where_there_is_only_warm_up(trace):
    assert diagnose(trace, LORA, warm_up=layers, kind="warmup_step").trace.step_count == 12


def test_first_token_lasts_until_its_kernels_end(trace):
    def generate(loop):
        for kind, ms in [("prefill", 80), *[("decode", 5)] * 3] * 2:
            with marked(loop, kind):
                launch(loop, ms)
            loop.item()
            loop.work(2)

    made = diagnose(trace, PADDED, warm_up=generate).work
    times = [ns / MS for ns in list(vars(made.generation).values())[:4]]
    assert times == pytest.approx([80, 7, 80, 15], rel=0.02)
    assert (made.generation.new_tokens, made.savings) == (4, [])


@pytest.mark.parametrize(
    ("kernel", "width"), [("AllReduce_Sum_bf16_RING", 2), ("AllGather_RING", 4)]
)
def test_bandwidth_is_over_the_time_of_the_collectives(trace, kernel, width):
    def step(loop):
        launch(loop, 300)
        launch(loop, 50, f"ncclDevKernel_{kernel}")

    result = diagnose(trace, PADDED | {"collective_elements": GB, "gradient_width": 4}, step)
    assert result.work.communication_bytes_per_step == width * GB
    assert result.work.communication_bytes_per_s == pytest.approx(width * GB / 0.05, rel=0.001)
    assert 1.5 < result.work.savings[0].gain.expected < 354 / (54 + 300 * 14000 / 32768) + 0.01


@pytest.mark.parametrize(
    ("changes", "titles"),
    [
        ({"spared": 228 * GB}, ["Checkpoint only 50% of the blocks"]),
        ({"peak": 130 * GB}, []),
        ({"spared": None, "peak": 80 * GB}, []),
    ],
)
def test_checkpointing_goes_only_as_far_as_memory_allows(trace, changes, titles):
    savings = diagnose(trace, LORA | {"text": None} | changes).work.savings
    assert [each.title for each in savings] == titles


@pytest.mark.parametrize(("reserved", "batch"), [(5, 330), (5.7, 322), (9, 312)])
def test_the_largest_batch_allows_for_what_the_allocator_loses(trace, reserved, batch):
    probe = MEMORY | {"reserved": int(reserved * GB)}
    assert diagnose(trace, probe).memory.largest_batch == batch


def test_batches_as_wide_as_their_longest_row_are_told_to_group(trace):
    text = {"positions": 1000, "tokens": 500, "trimmed": 1000}
    (saving,) = diagnose(trace, {"text": text}).work.savings
    assert saving.title == "Batch samples of like length"


def test_shorter_kernels_are_not_advised_while_the_host_sets_the_pace(trace):
    result = diagnose(trace, LORA, lambda loop: (loop.work(900), launch(loop, 100)))
    assert (result.work.savings, "padding" in result.summary) == ([], False)


@pytest.mark.parametrize(("room", "advised"), [(140, 2), (30, 1)])
def test_where_launches_set_the_pace_more_samples_take_the_place_of_padding(trace, room, advised):
    def step(loop):
        launch(loop, 3, kernels=200, dispatch=0.02)

    result = diagnose(trace, LORA | {"room": room * GB}, step, update=0.01)
    titles = [each.title for each in result.work.savings]
    padding = "Pad each batch only to its longest sample, in batches of 19 instead of 8"
    assert titles == [padding, "Turn off activation checkpointing"][-advised:]
    assert result.verdict == "launch_bound"
    assert result.summary.startswith("79% of the tokens are padding") == (advised == 2)
    assert ("fewer updates" in (result.work.savings[0].recipe or "")) == (advised == 2)


def test_inference_in_larger_batches_is_not_warned_of_fewer_updates(trace):
    loop = Loop(trace)
    for n in range(10, 22):
        with marked(loop, "step", n=n):
            launch(loop, 3, kernels=200, dispatch=0.02)
    loop.sync()
    trace.mark(f"probe {json.dumps(LORA | {'room': 140 * GB})}", loop.now, **HOOK)
    saving = trace.open().diagnose().work.savings[0]
    assert "in batches of" in saving.title and "fewer updates" not in saving.recipe


@pytest.mark.parametrize(("room", "batch"), [(140, 32), (10, 16), (6, None)])
def test_job_that_waits_for_launches_is_told_of_a_batch_that_fits(trace, room, batch):
    def step(loop):
        launch(loop, 1.5, kernels=200, dispatch=0.02)

    savings = diagnose(trace, MEMORY | {"room": room * GB}, step, update=0.01).work.savings
    assert [each.title for each in savings] == [f"Raise the batch size from 8 to {batch}"] * bool(
        batch
    )
    assert all(1.5 < each.gain.expected <= batch / 8 for each in savings)


def test_huge_embedding_table_is_named(trace):
    trained = [["Net.users.weight", 10**9, 10**9 - 1000], ["Net.head.weight", 1000, 0]]
    result = diagnose(trace, {"trained": trained}, lambda loop: launch(loop, 20), update=60)
    (saving,) = result.work.savings
    assert (saving.id, "Net.users.weight" in saving.evidence) == ("sparse_updates", True)
    assert saving.gain.expected == pytest.approx(4, rel=0.02)


def test_growth_is_told_with_when_it_fills_the_gpu(trace, cli):
    out = cli("diagnose", job(trace, MEMORY | {"growth": GB // 10}).write()).out
    assert "grows by 100 MB a step, and is full within 1,451 steps" in " ".join(out.split())


@pytest.mark.parametrize(
    "probe", [None, {}, {"peak": "much"}, {"peak": -1}, {"flops": 10**400}, {"lines": [[1]]}]
)
def test_what_a_trace_does_not_hold_is_null(trace, cli, probe):
    path = job(trace, probe).write()
    result = json.loads(cli("diagnose", path, "--json").out)
    assert set(result["memory"].values()) == {None}
    assert {k: v for k, v in result["work"].items() if v is not None} == {
        "savings": [],
        "unknown": {},
    }
    assert "Memory" not in cli("diagnose", path).out


def test_another_process_lends_no_figures(trace):
    trace.mark(f"probe {json.dumps(LORA)}", 5, pid=7, **HOOK)
    assert diagnose(trace, None).memory.peak_bytes is None


def test_page_shows_names_as_text_and_without_a_home(trace, cli, tmp_path):
    lines = [["/home/kim/job/<i>.py:3", None, GB]]
    cli(
        "report",
        job(trace, LORA | {"lines": lines}, warm_up=layers).write(),
        "-o",
        tmp_path / "a.html",
    )
    page = (tmp_path / "a.html").read_text()
    assert "<code>&lt;i&gt;.py:3</code>" in page
    assert "/home/kim" not in page
    for said in ("Turn off activation checkpointing", ">blocks.*<", "20% of 989 TFLOP/s"):
        assert said in page
