"""Why is my GPU not computing, and what would each fix buy?"""

from importlib import import_module
from typing import TYPE_CHECKING

from nsysan._base.errors import NsysanError

if TYPE_CHECKING:
    from nsysan._api import Trace, compare, open, ranks, report
    from nsysan._results.comparison import Comparison
    from nsysan._results.diagnosis import Diagnosis, Prediction
    from nsysan._results.measures import Gaps, Kernels, Overlap, Ranges, Steps
    from nsysan._results.ranks import Ranks

__all__ = [
    "Comparison",
    "Diagnosis",
    "Gaps",
    "Kernels",
    "NsysanError",
    "Overlap",
    "Prediction",
    "Ranges",
    "Ranks",
    "Steps",
    "Trace",
    "compare",
    "open",
    "ranks",
    "report",
]

# Imported on first use, so that `nsysan --help` and `nsysan.torch` need not load numpy.
_HOMES = {
    "_api": ("Trace", "compare", "open", "ranks", "report"),
    "_results.comparison": ("Comparison",),
    "_results.diagnosis": ("Diagnosis", "Prediction"),
    "_results.measures": ("Gaps", "Kernels", "Overlap", "Ranges", "Steps"),
    "_results.ranks": ("Ranks",),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
