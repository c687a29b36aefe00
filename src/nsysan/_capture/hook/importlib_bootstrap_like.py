"""The wrapper around a function of torch's.

`warnings` and `logging` pass over the frames of a file with this name, as they do over those of the
import system. So a warning for the caller still names the program's line and module.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

FAILED = object()


def wrapper_of(original: Any, before: Callable[..., Any], hook: Any) -> Callable[..., Any]:
    is_compiling = hook.is_compiling

    # `safely` is written out: in a real step the caches are cold, and each call takes 2 µs.
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not hook.alive:
            return original(*args, **kwargs)
        after, result = None, FAILED
        try:
            after = before(args, kwargs)
        except Exception as error:
            hook.fail(error, before)
        try:
            return (result := original(*args, **kwargs))
        finally:
            if after is not None and hook.alive:
                try:
                    after(result)
                except Exception as error:
                    hook.fail(error, after)

    return wrapper
