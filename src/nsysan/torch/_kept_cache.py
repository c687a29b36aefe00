"""Keep one static cache from each call of transformers' `generate()` to the next."""

from __future__ import annotations

import sys
from inspect import signature
from typing import Any
from weakref import WeakKeyDictionary

import torch

_ROOM, _BLOCK = 1.1, 64  # for longer prompts, since each new length compiles anew
_NAMES = "past_key_values", "cache"
_OWN = *_NAMES, "cache_implementation", "assistant_model", "prompt_lookup_num_tokens"
_CACHES: WeakKeyDictionary[Any, tuple[object, int, Any]] = WeakKeyDictionary()


class KeptCache:
    """`KeptCache(model).generate(...)` is `model.generate(...)` with a static cache.

    With one, transformers replays each token's pass as a CUDA graph. But it makes a new cache for
    each call, and records the graph again whenever that lies at another address.
    """

    def __init__(self, model: Any) -> None:
        self._model = model

    def generate(self, *positional: Any, **keywords: Any) -> Any:
        model, library = self._model, sys.modules.get("transformers")
        configs = keywords.get("generation_config"), getattr(model, "generation_config", None)

        def setting(name: str) -> Any:
            values = keywords.get(name), *(getattr(each, name, None) for each in configs)
            return next((each for each in values if each is not None), None)

        has_own = any(setting(name) is not None for name in _OWN) or len(positional) > 1
        if not (library and configs[1]) or has_own or setting("use_cache") is False:
            return model.generate(*positional, **keywords)
        prompts = positional[0] if positional else keywords.get("input_ids", keywords.get("inputs"))
        if (
            library.__version__.startswith("4.")  # It keeps the cache itself.
            or model.config.is_encoder_decoder
            or prompts is None
            or "inputs_embeds" in keywords
            or not setting("max_new_tokens")
            or (setting("num_beams") or 1) > 1
            or setting("return_dict_in_generate")  # The result would hold the cache.
        ):
            return model.generate(*positional, **keywords, cache_implementation="static")
        rows = len(prompts) * (setting("num_return_sequences") or 1)
        modes = torch.is_inference_mode_enabled(), torch.is_autocast_enabled()
        kind = rows, model.device, model.dtype, modes
        # It is taken out meanwhile, so that a call in another thread gets its own.
        kept_kind, length, cache = _CACHES.pop(model, (None, 0, None))
        if (needed := prompts.shape[-1] + setting("max_new_tokens")) > length:
            kept_kind, length = None, (int(_ROOM * needed) // _BLOCK + 1) * _BLOCK
        if kind == kept_kind:
            cache.reset()
        else:
            cache = library.StaticCache(config=model.config, max_cache_len=length)
        is_renamed = "cache" in signature(model.forward).parameters  # in later releases
        result = model.generate(*positional, **keywords, **{_NAMES[is_renamed]: cache})
        _CACHES[model] = kind, length, cache
        return result
