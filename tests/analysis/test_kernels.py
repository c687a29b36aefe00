"""Compute time by kind of kernel."""

import json
import shlex

import pytest
from analysis import networks as n
from analysis.loop import MS, Loop

import nsysan


def kinds(trace):
    """Milliseconds a step."""
    totals = {}
    for row in trace.kernels().compute:
        totals[row.kind] = totals.get(row.kind, 0) + row.total_ns / 20 / MS
    return totals


def test_kinds_hold_all_kernels_but_communication(play):
    def step(loop, _):
        n.launch(loop, (n.SGEMM, 3), (n.BF16_GEMM, 1), (n.MUL, 2), ("my_kernel", 4))
        loop.collective(5)

    rows = play(step).kernels().compute
    assert [(r.kind, r.precision, r.tensor_cores, r.count, r.share) for r in rows] == [
        ("other", None, None, 20, 0.4),
        ("matmul", "float32", False, 20, 0.3),
        ("elementwise", "float32", False, 20, 0.2),
        ("matmul", "bfloat16", True, 20, 0.1),
    ]


def test_a_softmax_between_products_is_attention_with_them(play):
    forward = (n.SGEMM, 5), (n.SGEMM, 1), (n.MUL, 1), (n.SOFTMAX, 1), (n.SGEMM, 1), (n.SGEMM, 5)
    assert kinds(play(n.network(*forward, layers=1))) == {"matmul": 10, "attention": 4}


EXP = ("void at::native::vectorized_elementwise_kernel<4, at::native::exp_kernel_cuda>", 0.5)
SUM = ("void at::native::reduce_kernel<128, 4, at::native::sum_functor<float>>", 0.5)


@pytest.mark.parametrize(
    ("between", "is_attention"),
    [([EXP, SUM, (n.MUL, 1)], True), ([EXP, (n.MUL, 1)], False), ([EXP, SUM] * 10, False)],
    ids=["a softmax", "a variance", "a loss"],
)
def test_an_exp_is_attention_only_in_a_softmax(play, between, is_attention):
    assert ("attention" in kinds(play(n.network((n.SGEMM, 1), *between)))) == is_attention


def test_its_backward_pass_has_two_products_on_each_side(play):
    half = (n.SGEMM, 5), (n.SGEMM, 1), (n.SGEMM, 1)
    backward = n.network(*half, (n.SOFTMAX_BACKWARD, 1), *half[::-1], layers=1)
    assert kinds(play(backward)) == {"matmul": 10, "attention": 5}


@pytest.mark.parametrize(
    "between",
    [[(n.LOG_SOFTMAX, 1)], [(n.SOFTMAX, 1), (n.TOP_K, 1)], [(n.SOFTMAX, 0.01)]],
    ids=["a loss", "a router", "a classifier"],
)
def test_another_softmax_is_no_attention(play, between):
    assert "attention" not in kinds(play(n.network((n.SGEMM, 1), *between)))


def test_adam_in_a_loop_is_the_optimizer_though_its_kernels_are_element_wise(play):
    step = n.network((n.MUL, 2), (n.SGEMM, 3), *[(name, 1) for name in n.ADAM * 2], layers=1)
    assert kinds(play(step)) == {"optimizer": 8, "matmul": 3, "elementwise": 2}


def test_names_that_tell_nothing_are_not_said_to_miss_the_tensor_cores(play):
    result = play(lambda loop, _: loop.compute(5)).kernels()
    assert "do not tell whether tensor cores are used" in result._headline()
    assert result.opportunities == []


def test_the_command_shows_kinds_kernels_and_opportunities(new_trace, cli):
    path = Loop(new_trace()).run(n.network((n.SGEMM, 3), (n.MUL, 0.1))).write()
    out = cli("kernels", path).out
    assert "97% matrix products" in out
    assert "None of it is on tensor cores" in out
    assert 'torch.set_float32_matmul_precision("high")' in out
    assert f"regex:{n.SGEMM}" in out
    assert json.loads(cli("kernels", path, "--json").out)["opportunities"][0]["id"] == "tf32"
    header, first, _ = cli("kernels", path, "--csv").out.splitlines()
    assert header == "name,short_name,count,total_ns,kind,precision,tensor_cores"
    assert first.endswith(",80,240000000,matmul,float32,False")


def test_a_name_stays_text_in_the_command_for_nsight_compute(new_trace, cli):
    path = Loop(new_trace()).run(n.network(("a'; touch $HOME/b `c` [red]", 1))).write()
    (line,) = (line for line in cli("kernels", path).out.splitlines() if "ncu " in line)
    assert shlex.split(line)[-2] == "regex:a.*touch.*HOME.*b.*c.*red"


@pytest.mark.parametrize(
    ("after", "kernel", "kind"),
    [
        (n.network((n.SGEMM, 3), layers=5), "4 → 5 launches", "4 → 5 launches"),
        (n.network((n.SGEMM, 4.5)), "each 1.50× slower", "each 1.50× slower"),
        (n.network((n.TF32_GEMM, 1)), "gone", "float32 → tf32"),
    ],
)
def test_compare_says_why_a_kernel_changed(new_trace, tmp_path, after, kernel, kind):
    paths = [
        Loop(new_trace()).run(step).write(tmp_path / f"{number}.sqlite")
        for number, step in enumerate([n.network((n.SGEMM, 3)), after])
    ]
    notes = {(each.kind, each.name): each.note for each in nsysan.compare(*paths).changes}
    assert (notes["kernel", n.SGEMM], notes["compute", "matrix products"]) == (kernel, kind)
