"""Settings that would shorten the kernels: when they are named, and what they are said to give."""

import pytest
from analysis import networks as n
from analysis.loop import MS, SIDE, Loop

import nsysan
from nsysan._analysis.fixes.registry import FIXES, OPPORTUNITIES
from nsysan._analysis.ledger.program import ProgramKind

MLP = n.network((n.SGEMM, 3))
CNN = (n.TO_NHWC, 1), (n.TF32_CONV, 2), (n.BATCH_NORM, 2)
ATTENTION = (n.BF16_GEMM, 1), (n.SOFTMAX, 2), (n.BF16_GEMM, 1), (n.TOP_K, 0.1)
UPDATE = [(name, 0.5) for name in n.ADAM]


@pytest.fixture
def on(new_trace):
    def on(step, gpu="NVIDIA H200", **recording):
        return Loop(new_trace().gpu_name(gpu), **recording).run(step).open()

    return on


def ids(trace):
    return [each.id for each in trace.diagnose().opportunities]


def test_a_busy_gpu_is_not_called_only_healthy(on):
    result = on(MLP).diagnose()
    assert (result.verdict, result.plan) == ("healthy", [])
    assert result.summary.endswith(
        "but 100% of that is float32 matrix products without tensor cores."
    )
    first, second = result.opportunities
    assert (first.id, first.cost_per_step_ns, first.after) == ("tf32", 12 * MS, [])
    assert first.evidence[0].startswith("12.0 ms a step")
    assert (second.id, second.after) == ("mixed_precision", ["tf32"])


def test_each_rung_is_what_predict_gives_for_it_and_those_before(on):
    trace = on(MLP)
    for rung in trace.diagnose().opportunities:
        assert rung.steps_per_s == trace.predict(rung.after, rung.id).steps_per_s


def test_the_ladder_goes_on_from_the_plan(on):
    def step(loop, number):
        MLP(loop, number)
        loop.item()
        loop.work(4)

    result = on(step).diagnose()
    assert result.opportunities[0].after == sorted(row.fix for row in result.plan) != []


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [
        ([(n.TF32_GEMM, 3), (n.SGEMM, 1)], ["mixed_precision"]),
        ([(n.TF32_CONV, 0.1), (n.TF32_GEMM, 3), (n.SGEMM, 1)], ["mixed_precision"]),  # a ViT
        ([(n.TF32_CONV, 1), (n.TF32_GEMM, 1), (n.SGEMM, 1)], ["tf32", "mixed_precision"]),
        ([(n.BF16_GEMM, 3), (n.SGEMM, 0.1)], []),
        (CNN, ["mixed_precision", "channels_last", "compile"]),
        ([*CNN[:2], (n.BATCH_NORM_NHWC, 2)], ["mixed_precision", "compile"]),
        ([*CNN[:2], (n.GROUP_NORM, 2)], ["mixed_precision", "compile"]),
        (ATTENTION, ["fused_attention", "compile"]),
        ([*ATTENTION, (n.FLASH, 1), ("triton_poi_fused_add_0", 0.1)], []),
        ([(n.BF16_GEMM, 3), *UPDATE], ["fused_optimizer"]),
        ([(n.BF16_GEMM, 3), *UPDATE, (n.FUSED_ADAM, 0.1)], []),
        ([(n.BF16_GEMM, 30), *UPDATE], []),
    ],
)
def test_only_what_pays_and_is_not_in_use_is_listed(on, kernels, expected):
    assert ids(on(n.network(*kernels))) == expected


def test_only_what_the_gpu_can_do_is_listed(on):
    assert ids(on(MLP, "Tesla P100")) == []
    volta = on(MLP, "Tesla V100-SXM2-16GB")
    (only,) = volta.diagnose().opportunities
    assert "dtype=torch.float16" in only.advice.code
    assert not volta.predict("tf32").fixes[0].applies


def test_the_gain_follows_the_gpus_rates(on):
    h200, geforce = (on(MLP, gpu).predict("tf32").fixes[0].gain for gpu in ("H200", "RTX 4090"))
    assert 4.5 < h200 < 7
    assert 1.1 < geforce < 1.6


def test_a_program_that_is_not_pytorch_gets_no_pytorch(on):
    found = on(MLP, pytorch=False).diagnose().opportunities
    assert [each.id for each in found] == ["tf32", "mixed_precision"]
    for framework in (None, "jax", "tensorflow"):
        remedies = [kind.advise(ProgramKind(framework, None, True)) for kind in OPPORTUNITIES]
        assert not any(each.code or "torch" in each.detail for each in remedies)


def test_a_job_that_becomes_launch_bound_is_told_so(on):
    result = on(n.network((n.SGEMM, 0.2), layers=40, dispatch=0.1)).predict("tf32")
    assert result.bottleneck == "launch_bound"
    assert result.fixes[0].gain < 2.4


@pytest.mark.parametrize("form", [[], ["--markdown"]])
def test_diagnose_shows_the_code_only_where_it_would_pay(new_trace, cli, form):
    def said(step):
        return cli("diagnose", Loop(new_trace()).run(step).write(), *form).out

    def behind_copies(loop, number):
        loop.upload(2000, pinned=True, stream=SIDE)
        MLP(loop, number)

    assert "set_float32_matmul_precision" in said(MLP)
    assert "buy nothing" in said(behind_copies)
    assert "set_float32_matmul_precision" not in said(behind_copies)


def test_without_a_replay_there_is_still_a_range_for_the_kernels(on):
    def step(loop, number):
        MLP(loop, number)
        loop.collective(0.1)

    first = on(step).diagnose().opportunities[0]
    assert first.steps_per_s.expected is None
    assert 3 < first.compute_speedup.low < first.compute_speedup.high < 9


@pytest.mark.parametrize(("check", "bottleneck"), [(n.CHECK, "compute"), (n.TOP_K, "host_sync")])
def test_a_fused_optimizer_ends_the_wait_of_a_grad_scaler_and_no_other(on, check, bottleneck):
    def step(loop, _):
        n.launch(loop, (n.BF16_GEMM, 5), (check, 0.1))
        loop.item()
        loop.work(2)
        n.launch(loop, *UPDATE)

    assert on(step).predict("fused_optimizer").bottleneck == bottleneck


@pytest.mark.parametrize(
    ("name", "fixes", "measured"),
    [
        ("gpt-fp32", ["tf32"], 14.667),
        ("gpt-fp32", ["tf32", "mixed_precision", "fused_attention"], 28.39),
        ("resnet-fp32", ["mixed_precision"], 9.269),
        ("resnet-fp32", ["mixed_precision", "channels_last"], 16.751),
    ],
)
def test_recorded_pairs_lie_in_the_range(recorded, name, fixes, measured):
    speed = nsysan.open(recorded(name)).predict(fixes).steps_per_s
    assert speed.low < measured < speed.high < 2 * speed.low


@pytest.mark.slow
class TestTheCodeShown:
    """Run as printed, but for the device."""

    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.fixture
    def run(self, torch):
        nn = torch.nn
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 2))
        names = {"torch": torch, "model": model, "inputs": torch.randn(2, 3, 4, 4)}
        names |= {"targets": torch.tensor([0, 1]), "loss_fn": nn.CrossEntropyLoss()}
        names |= {"other_options": {"lr": 0.5}}
        names["optimizer"] = torch.optim.SGD(model.parameters(), 0.1)

        def run(id_, ampere=True, training=True):
            job = ProgramKind("pytorch", None, training, has_bfloat16=ampere)
            exec(FIXES[id_].advise(job).code.replace('"cuda"', '"cpu"'), names)
            return names

        run.model, run.inputs = model, names["inputs"]
        return run

    def test_tf32(self, torch, run):
        run("tf32")
        try:
            assert torch.backends.cuda.matmul.allow_tf32
        finally:
            torch.set_float32_matmul_precision("highest")

    @pytest.mark.parametrize("ampere", [True, False])
    def test_mixed_precision(self, torch, run, ampere):
        dtype = torch.bfloat16 if ampere else torch.float16
        assert run("mixed_precision", ampere, training=False)["outputs"].dtype == dtype
        run("mixed_precision", ampere)
        assert {each.grad.dtype for each in run.model.parameters()} == {torch.float32}

    def test_channels_last(self, torch, run):
        before = run.model(run.inputs)
        inputs = run("channels_last")["inputs"]
        for tensor in (run.model[0](inputs), run.model[0].weight):
            assert tensor.is_contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(run.model(inputs), before)

    def test_fused_optimizer(self, run):
        (group,) = run("fused_optimizer")["optimizer"].param_groups
        assert (group["fused"], group["lr"]) == (True, 0.5)

    def test_compile_keeps_the_keys_of_a_checkpoint(self, run):
        keys = list(run.model.state_dict())
        model = run("compile")["model"]
        assert list(model.state_dict()) == keys
        assert model._compiled_call_impl
