"""What the loaded code might do later. Only ever a hint, which errs on the side of caution."""

from __future__ import annotations

import re
import sys
from contextlib import suppress

from .places import LIBRARY, USER, Places

_PROFILER = re.compile(rb"cudaProfilerStart|cuda\.profiler\b|torch\.cuda import [^\n]*profiler")
_UPDATES = rb"\.step\(|Trainer\(|\.fit\("
_TRAINING = {
    True: re.compile(_UPDATES),
    False: re.compile(_UPDATES + rb"|torch\.optim|import optim"),
}


USES = {
    "accelerate": rb"\bAccelerator\(",
    "changes_data": rb"\bdataset\.\w+(\[.*\])? *[-+*/]?=[^=]|\.set_transform\(",
    "eager_attention": rb"""\battn_implementation ?= ?["']eager""",
    "evaluates": rb"\.eval\(\)",
    "data_parallel": rb"\bDataParallel\(",
    "flat_weights": rb"\b(save_file|parameters_to_vector)\(",
    "trainer_clips": rb"\bgradient_clip_val\b",
    "resumes": rb"opt\w*(\[\w+\])?\.load_state_dict\(|\.load_state\("
    rb"|[(,]\s*ckpt_path ?=|resume_from_checkpoint",
}


def uses(places: Places) -> list[str]:
    return [
        name for name, pattern in USES.items() if _first_with(re.compile(pattern), places, USER)
    ]


def starts_profiler(places: Places) -> str | None:
    return _first_with(_PROFILER, places, USER)


def library_starts_profiler(places: Places) -> bool:
    return _first_with(_PROFILER, places, LIBRARY) is not None


def trains(places: Places, has_optimizer: bool) -> str | None:
    return _first_with(_TRAINING[has_optimizer], places, USER)


def _first_with(pattern: re.Pattern[bytes], places: Places, owner: int) -> str | None:
    for module in list(sys.modules.values()):
        with suppress(AttributeError, OSError):
            # Plain attribute access would wake lazy modules.
            path = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(path, str) and path.endswith(".py") and places.owner(path) == owner:
                with open(path, "rb") as file:
                    if pattern.search(file.read()):
                        return places.shown(path)
    return None
