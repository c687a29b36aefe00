"""The flags of every workload."""

import argparse
from collections.abc import Callable

import torch

SIZES = {
    "cuda": {"batch_size": 64, "image_size": 512, "workers": 8},
    "cpu": {"batch_size": 4, "image_size": 32, "workers": 2},
}


def parse(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--steps", type=_at_least(1), default=3, help="profiled steps (default: 3)")
    add("--warmup", type=_at_least(0), default=10, help="steps before them (default: 10)")
    add("--batch-size", type=_at_least(2), help=_defaults("batch_size"))
    add("--image-size", type=_at_least(1), help=_defaults("image_size"))
    add("--workers", type=_at_least(0), help=f"{_defaults('workers')}; baseline.py uses none")
    add("--seed", type=_at_least(0), default=0, help="of weights and samples (default: 0)")
    add("--device", choices=list(SIZES), default="cuda", help="cpu is a small run, for tests")
    add(
        "--profiler",
        choices=["nsys", "torch"],
        default="nsys",
        help="nsys (default) marks a capture range; torch writes NAME.pt.trace.json.gz here",
    )
    add("--losses", action="store_true", help="print every loss, using deterministic cuDNN")

    parser.set_defaults(**SIZES[parser.parse_args().device])
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no CUDA device. For a small run without one, add --device cpu.")
    return options


def _defaults(size: str) -> str:
    return f"default: {SIZES['cuda'][size]}, or {SIZES['cpu'][size]} on the CPU"


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer
