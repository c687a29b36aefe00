"""Put the hook where a program's Python will find it."""

import shutil
from pathlib import Path

from nsysan._capture import hook


def install_hook(folder: Path) -> Path:
    """A copy, so that the program's path gains the hook and nothing else of nsysan's."""
    source, site = Path(hook.__file__).parent, folder / "site"
    ignored = shutil.ignore_patterns("entry", "__pycache__")
    shutil.copytree(source, site / "_nsysan_hook", ignore=ignored, copy_function=shutil.copyfile)
    for name in ("sitecustomize.py", "_nsysan_launch.py"):
        shutil.copyfile(source / "entry" / name, site / name)
    return site
