"""Whose cost an overhead record is, going by its name."""

_LOADING = ("module loading", "function loading", "jit", "driver compiler")


def is_loading(name: str) -> bool:
    """CUDA's own compiling and loading, which a run without the profiler pays too."""
    if name.startswith("dlopen("):
        return "Injection" not in name
    return any(words in name.lower() for words in _LOADING)


def is_full_queue(name: str) -> bool:
    """The host waiting for a busy GPU: no overhead at all."""
    return "buffer full" in name.lower()
