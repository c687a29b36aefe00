"""Make a temporary folder, print its path, and remove it once every holder of stdin is gone."""

import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress


def remove(folder: str) -> None:
    """An overlay leaves folders that even their owner may not enter."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def main(parent: str) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    folder = tempfile.mkdtemp(prefix="nsysan-", dir=parent)
    try:
        os.write(1, os.fsencode(folder))
        os.close(1)
        os.read(0, 1)
    finally:
        remove(folder)


if __name__ == "__main__":
    main(sys.argv[1])
