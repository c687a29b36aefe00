"""Scrubbed recordings of the five workloads."""

import lzma
from importlib.resources import files
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._base.files import atomic

LADDER = ("baseline", "workers", "async", "streams", "prefetch")


def unpack(folder: Path) -> list[Path]:
    """A file of the same name that holds anything else may be the user's own, and is kept."""
    traces = {
        folder / f"{name}.sqlite": lzma.decompress(
            files(__name__).joinpath(f"{name}.sqlite.xz").read_bytes()
        )
        for name in LADDER
    }
    for path, content in traces.items():
        if path.exists() and (not path.is_file() or path.read_bytes() != content):
            raise NsysanError(
                f"{path} exists and is not this demo's trace. Move it, or choose a folder with -o."
            )
    for path, content in traces.items():
        if not path.exists():
            with atomic(path) as draft:
                draft.write_bytes(content)
    return list(traces)
