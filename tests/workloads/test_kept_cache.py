"""KeptCache with the real transformers."""

import pytest
import torch
from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM

from nsysan.torch import KeptCache


@pytest.fixture
def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    tokens = {"vocab_size": 50, "pad_token_id": 0, "eos_token_id": None}
    config = LlamaConfig(num_hidden_layers=1, initializer_range=0.5, **sizes, **tokens)
    return LlamaForCausalLM(config).eval()


def prompts(rows, width):
    ids = torch.randint(1, 50, (rows, width))
    ids[0, :2] = 0
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


@pytest.mark.parametrize(
    "options",
    [
        {"max_new_tokens": 6},
        {"max_new_tokens": 6, "do_sample": True, "num_return_sequences": 2},
        {"max_new_tokens": 6, "num_beams": 2},
        {"max_new_tokens": 6, "use_cache": False},
        {"max_length": 80},
    ],
    ids=str,
)
def test_it_gives_the_models_own_tokens_as_batches_change(model, options):
    for shape in [(3, 12), (3, 5), (3, 70), (2, 9), (3, 12)]:
        batch, results = prompts(*shape), []
        for each in (model, KeptCache(model)):
            torch.manual_seed(shape[1])
            results.append(each.generate(**batch, **options))
        assert torch.equal(*results)


def test_a_result_that_holds_its_cache_is_not_overwritten(model):
    options = {"max_new_tokens": 3, "return_dict_in_generate": True}
    first, second = (KeptCache(model).generate(**prompts(2, 5), **options) for _ in range(2))
    assert first.past_key_values is not second.past_key_values


@pytest.mark.slow
def test_the_compiled_step_finds_the_cache_at_one_address(model):
    caches = {}  # They stay alive, so that no address is given out twice.

    def backend(graph, inputs, **_):
        def run(*given):
            caches.update({t.data_ptr(): t for t in given if t.shape[:2] == (3, 2)})
            return graph(*given)

        return run

    config = CompileConfig(backend=backend, mode=None)
    config._compile_all_devices = True
    for width in (12, 5, 20):
        KeptCache(model).generate(**prompts(3, width), max_new_tokens=4, compile_config=config)
    assert len(caches) == 2  # keys and values
