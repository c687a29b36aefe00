"""Triton's kernels for the programs. It reads their source, so they stand in a file."""

import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": size}) for size in (512, 2048)], key=["length"])
@triton.jit
def tuned(x, out, length, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * length)


@triton.jit
def fixed(x, out, length: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * length)
