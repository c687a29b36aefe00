"""A program's own clock, which knows nothing of nsysan. `CLOCK` holds its settings as JSON."""

import json
import os
import time
from pathlib import Path

import torch

_SET = json.loads(os.environ["CLOCK"])
_FOLDER, _LOSSES = Path(_SET["folder"]), []
_count, _began = 0, 0.0


def tick(loss: torch.Tensor | None = None) -> None:
    global _count, _began
    _count += 1
    if "losses" in _SET:
        _LOSSES.append(loss.detach().clone())
        if _count == _SET["losses"]:
            _tell("losses", torch.stack(_LOSSES).tolist())
        return
    turn, step = divmod(_count - _SET["warm"], _SET["stride"])
    if turn < 0:
        return
    if step == 0:
        if not turn:
            torch.cuda.empty_cache()  # It may wait for long.
        _tell(f"ready.{turn}", _now())
        while not (_FOLDER / f"go.{turn}").exists():
            time.sleep(0.005)
    elif step == _SET["skip"]:
        _began = _now()
    elif step == _SET["skip"] + _SET["steps"]:
        _tell(f"rate.{turn}", _SET["steps"] / (_now() - _began))


def tick_on_updates() -> None:
    from torch.optim.optimizer import register_optimizer_step_post_hook

    register_optimizer_step_post_hook(lambda *_: tick())


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _tell(name: str, value: object) -> None:
    if os.environ.get("RANK", "0") == "0":
        (draft := _FOLDER / "draft").write_text(json.dumps(value))
        draft.replace(_FOLDER / name)
