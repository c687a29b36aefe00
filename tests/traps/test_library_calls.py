"""Time inside the model or a library is looked into, and never taken out."""

import pytest
from analysis import jobs
from analysis.loop import Loop
from analysis.networks import BF16_GEMM, FLASH, MUL, launch
from traps.scenes import ALL_GATHER, ALL_REDUCE, CAT, TOP, backward, hooked, products, under

GENERATE = "transformers/generation/utils.py:generate"
MODEL = "/home/ann/project/model.py"
LOOKUP = "void at::native::indexSelectSmallIndex<c10::BFloat16, long>(T)"
ARGMAX = "void at::native::reduce_kernel<512, 1, ReduceOp<float, at::native::ArgMaxOps<float>>>(R)"


@pytest.fixture
def diagnose(trace):
    return lambda step: Loop(trace).run(step, steps=8).open().diagnose()


def advised(result):
    given = [a for f in result.findings for a in f.advice] + [row.advice for row in result.plan]
    given += [each.advice for each in result.opportunities]
    return " ".join(f"{each.text} {each.code or ''}" for each in given)


def test_a_library_call_is_split_by_what_it_does(diagnose):
    def step(loop, n):
        products(loop, 1)
        call = "diffusers/pipelines/flux.py:__call__"
        with under(loop, "torch/_ops.py:__call__", "diffusers/schedulers/euler.py:step", call):
            loop.work(30)
        with under(loop, "diffusers/image_processor.py:postprocess", call):
            loop.work(10)

    result = diagnose(step)
    line = next(line for line in result.findings[0].evidence if line.startswith("Inside"))
    assert "% in diffusers/schedulers/euler.py, mostly `step()`; 2" in line
    assert "% in diffusers/image_processor.py, mostly `postprocess()`" in line
    assert (result.plan, "out of the loop" in advised(result)) == ([], False)


@pytest.mark.parametrize(
    ("functions", "title", "predicted"),
    [
        (["forward"], "Cut the host's time in `forward()`", False),
        (["make_mask", "forward"], "Speed up `make_mask()`", False),
        (["log_images"], "Take `log_images()` out of the loop", True),
    ],
)
def test_only_work_outside_the_model_can_be_taken_out(functions, title, predicted, diagnose):
    def step(loop, n):
        products(loop)
        with loop.python(*((function, MODEL, 5) for function in functions), TOP):
            loop.work(40)

    result = diagnose(step)
    assert result.findings[0].advice[0].text.startswith(title)
    assert bool(result.plan) == predicted


@pytest.mark.parametrize(("name", "taken_out"), [("backward", False), ("log", True)])
def test_without_samples_the_range_tells_the_models_work(name, taken_out, diagnose):
    def step(loop, n):
        products(loop)
        with loop.range(name):
            loop.work(40)

    assert ("out of the loop" in advised(diagnose(step))) == taken_out


def test_an_unknown_operators_sync_is_named(diagnose):
    def step(loop, n):
        with loop.range("aten::multinomial"), loop.range("aten::item"):
            jobs.reads_loss_only(loop, n)
        loop.work(3)

    assert "inside aten::multinomial" in diagnose(step).findings[0].advice[0].text


def test_a_graph_break_is_not_blamed_for_work_outside_the_model(diagnose):
    def step(loop, n):
        with loop.python(("torch_dynamo_resume_in_forward_at_30", MODEL, 30), TOP):
            products(loop)
            loop.work(3)
        with hooked(loop, None):
            loop.item()
        with loop.python(("log_images", MODEL, 5), TOP):
            loop.work(40)

    said = advised(diagnose(step))
    assert ("log_images" in said, "graph break" in said) == (True, False)


def token(loop, joins=2):
    layer = [BF16_GEMM, MUL, MUL, *[CAT] * joins, FLASH, BF16_GEMM, MUL]
    launch(loop, *((name, 0.004) for name in [LOOKUP, *layer * 12, ARGMAX]))
    loop.item()
    loop.work(0.3)


@pytest.mark.parametrize("sampled", [True, False])
def test_generation_is_promised_no_graph_of_a_cache_that_grows(sampled, diagnose):
    def step(loop, n):
        if sampled:
            with under(loop, GENERATE):
                token(loop, joins=0)
        else:
            token(loop)

    result = diagnose(step)
    assert (result.verdict, result.plan) == ("launch_bound", [])
    assert 'cache_implementation="static"' in result.findings[0].advice[0].text
    assert "inference_mode" in advised(result)
    assert not any(word in advised(result) for word in ("GraphedStep", "model.compile("))


@pytest.mark.parametrize(("tokens", "generates"), [(1, False), (5, True)])
def test_training_is_generation_only_if_it_mostly_generates(tokens, generates, diagnose):
    def step(loop, n):
        with under(loop, GENERATE):
            for _ in range(tokens):
                token(loop)
        with under(loop, "torch/_tensor.py:backward"), loop.range("backward"):
            loop.compute(0.5, kernels=250)

    assert ("static cache" in advised(diagnose(step))) == generates


def test_a_classifier_is_no_generation(diagnose):
    said = advised(diagnose(lambda loop, n: token(loop, joins=0)))
    assert ("GraphedStep" in said, "inference_mode" in said, "static" in said) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("kernel", "trains", "word"),
    [
        (ALL_REDUCE, True, "bf16_compress_hook"),
        (ALL_GATHER, True, "forward_prefetch"),
        ("ncclDevKernel_SendRecv(Args)", True, "micro-batches"),
        (ALL_REDUCE, False, "No setting hides"),
    ],
)
def test_exposed_communication_has_a_fix_or_says_why_not(kernel, trains, word, diagnose):
    def step(loop, n):
        (backward if trains else products)(loop)
        launch(loop, (kernel, 5))

    first, last = diagnose(step).findings[0].advice
    assert (word in first.text, "straggler" in last.text) == (True, True)
