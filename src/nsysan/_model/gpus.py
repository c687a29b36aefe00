"""What a GPU's tensor cores can do, from the rates that NVIDIA publishes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from nsysan._model.events import Device
from nsysan._model.kernels import Precision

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
# Each model's own dense TFLOP/s: float32, TF32, 16 bits and float8, the last two with float32 sums.
_PEAKS = (
    (r"\bMIG\b|Laptop|Mobile", 0, 0, 0, 0),
    (r"\bV100-SXM", 15.7, 0, 125, 0),
    (r"\bV100-PCIE", 14, 0, 112, 0),
    (r"\bT4$", 8.1, 0, 65, 0),
    (r"\bA[18]00\b", 19.5, 156, 312, 0),
    (r"\bA30$", 10.3, 82, 165, 0),
    (r"\bA40$", 37.4, 74.8, 149.7, 0),
    (r"\bA10$", 31.2, 62.5, 125, 0),
    (r"RTX A6000$", 38.7, 77.4, 154.8, 0),
    (r"RTX 3090$", 35.6, 35.6, 71, 0),
    (r"\bL4$", 30.3, 60, 121, 242),
    (r"\bL40$", 90.5, 90.5, 181, 362),
    (r"\bL40S$", 91.6, 183, 362, 733),
    (r"RTX 4090$", 82.6, 82.6, 165.2, 330.3),
    (r"\bH[18]00 PCIe", 51, 378, 756, 1513),
    (r"\bH[128]00 NVL", 60, 417.5, 835.5, 1670.5),
    (r"\b(G?H[12]00|H800)\b", 67, 494.5, 989, 1979),
    (r"\bH20$", 44, 74, 148, 296),
    (r"\bGB200\b", 80, 1250, 2500, 5000),
    (r"\bB200\b", 75, 1125, 2250, 4500),
    (r"RTX 5090$", 104.8, 104.8, 209.5, 419),
)
_HALVES = (Precision.FLOAT16, Precision.BFLOAT16, Precision.BITS16)
_COLUMNS = {Precision.FLOAT32: 0, Precision.TF32: 1, Precision.FLOAT8: 3} | dict.fromkeys(
    _HALVES, 2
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


def peak_flops(name: str, precision: Precision) -> float | None:
    rates = next((row[1:] for row in _PEAKS if re.search(row[0], name)), None)
    return (rates[_COLUMNS[precision]] * 1e12 or None) if rates and precision in _COLUMNS else None


def _lead(capability: tuple[int, int], plain: float, tensor: float) -> float:
    return tensor / 2 / plain * (_DOUBLED_LANES if capability in _DOUBLED else 1)
