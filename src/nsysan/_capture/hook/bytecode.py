"""Keep what Python compiles for the next trial. Beside its source, it would be thrown away.

PYTHONPYCACHEPREFIX would do so too, but hides the bytecode that is installed.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from typing import Any

_SOURCE_TIME = slice(8, 12)  # in the header of a .pyc


def keep_in(folder: str) -> None:
    read, write, began = SourceFileLoader.get_data, SourceFileLoader.set_data, int(time.time())

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        if str(path).endswith(".pyc"):
            with suppress(OSError):
                return read(self, folder + os.path.abspath(path))
        return read(self, path)

    def set_data(self: SourceFileLoader, path: str, data: bytes, **more: Any) -> None:
        # The program may write a module twice in one second, which Python cannot tell apart.
        if int.from_bytes(data[_SOURCE_TIME], "little") < began:
            write(self, folder + os.path.abspath(path), data, **more)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]
    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
    sys.dont_write_bytecode = False
