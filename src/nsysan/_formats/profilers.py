"""What results call each profiler, and what they advise under it."""

from nsysan._model.events import Profiler

NSYS = Profiler(
    "nsys",
    "Nsight Systems",
    "NVTX ranges",
    "NVTX ranges",
    how_to_add_ranges="Record with `nsysan profile`, whose hook adds them.",
    how_to_add_os_calls="`nsysan profile` records them, as `osrt` (Linux only).",
)
PYTORCH = Profiler(
    "pytorch",
    "PyTorch Profiler",
    "Ranges and operators",
    "Ranges, operators",
    how_to_add_ranges="Call `profiler.step()` in the loop, or use `record_function`.",
    how_to_add_os_calls="`nsysan profile` records them with nsys.",
)
