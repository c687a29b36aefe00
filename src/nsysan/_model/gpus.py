"""What a GPU's tensor cores can do, from the rates that NVIDIA publishes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from nsysan._model.events import Device

# Name, compute capability, and dense TFLOP/s: float32, and 16 bits with float32 sums.
# TF32 has half the 16-bit rate. The first row of a capability stands for its unlisted GPUs.
_RATES = (
    (r"\bG?V100|TITAN V", (7, 0), 15.7, 125),
    (r"\bT4\b|Quadro RTX|TITAN RTX", (7, 5), 8.1, 65),
    (r"RTX 20[6-8]0", (7, 5), 13.4, 54),
    (r"\bA(100|800|30)\b", (8, 0), 19.5, 312),
    (r"\bA(2|10|16|40)\b|RTX A\d+", (8, 6), 37.4, 150),
    (r"RTX 30[5-9]0|\bA10G\b", (8, 6), 35.6, 71),
    (r"\bL(4|40S)\b|\bAda\b", (8, 9), 91.6, 362),
    (r"RTX 40[5-9]0|\bL[24]0\b", (8, 9), 82.6, 165),
    (r"\b(G?H[12]00|H800)\b", (9, 0), 67, 989),
    (r"\bH20\b", (9, 0), 44, 148),
    (r"\bG?B[123]00\b", (10, 0), 75, 2250),
    (r"RTX PRO", (12, 0), 126, 504),
    (r"RTX 50[5-9]0", (12, 0), 105, 210),
)
_WITHOUT_TENSOR_CORES = re.compile(r"GTX|\bMX\d|\bT\d{3,4}\b|\b[PKM]\d{1,4}\b|AMD|Radeon")
_DOUBLED_LANES = 1.35  # these float32 units share their ports, and reach that much less of the peak
_DOUBLED = ((8, 6), (8, 9), (12, 0))
_AMPERE_OR_LATER = re.compile(r"^(ampere|nvjet|sm(8|9|1\d)\d)|cutlass_80")


@dataclass(frozen=True)
class TensorCores:
    ampere: bool  # or later: it has TF32, bfloat16 and flash attention
    lead: tuple[float, float, float]  # half the 16-bit rate over float32's: least, likely, most
    source: str


def find_tensor_cores(device: Device, kernels: Iterable[str]) -> TensorCores | None:
    """None if the GPU has none, or the trace does not tell."""
    name, capability = device.name or "", device.compute_capability
    for pattern, generation, plain, tensor in _RATES:
        if re.search(pattern, name):
            lead = _lead(generation, plain, tensor)
            return TensorCores(
                generation[0] >= 8, (lead,) * 3, f"the published rates of the {name}"
            )
    if instinct := re.search(r"\bMI([1-9])\d\d", name):  # Only from the MI300 has it a TF32.
        return TensorCores(int(instinct[1]) >= 3, (1.35, 4, 8), "a guess, for AMD's matrix cores")
    if _WITHOUT_TENSOR_CORES.search(name) or (capability and capability[0] < 7):
        return None
    if capability:
        alike = [row[1:] for row in _RATES if row[1] == capability]
        alike = alike or [row[1:] for row in _RATES if row[1][0] == capability[0]]
        if leads := [_lead(*row) for row in alike]:
            source = "the published rates of GPUs of its generation"
            return TensorCores(capability[0] >= 8, (min(leads), leads[0], max(leads)), source)
    if capability or any(map(_AMPERE_OR_LATER.search, kernels)):
        return TensorCores(True, (1.35, 4, 8), "a guess, since the GPU's rates are not known")
    return None


def _lead(capability: tuple[int, int], plain: float, tensor: float) -> float:
    return tensor / 2 / plain * (_DOUBLED_LANES if capability in _DOUBLED else 1)
