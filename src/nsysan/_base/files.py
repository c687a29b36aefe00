"""Write a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nsysan._base.errors import NsysanError

PAGE_SIGNATURE = '<meta name="generator" content="nsysan">'


def is_page(file: Path) -> bool:
    """Whether nsysan wrote it."""
    with suppress(OSError), file.open("rb") as page:
        head = page.read(256)
        return head.startswith(b"<!doctype html>") and PAGE_SIGNATURE.encode() in head
    return False


@contextmanager
def atomic(target: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yield a path to write, which becomes `target` only if the block succeeds.

    Without `replace`, a file of that name raises FileExistsError, however late it came.
    """
    draft = target.parent / f".nsysan-{secrets.token_hex(6)}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if not replace:
            target.touch(exist_ok=False)
        os.replace(draft, target)
    except OSError as error:
        if isinstance(error, FileExistsError) and error.filename == str(target):
            raise
        raise NsysanError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Free some space or choose another place with -o."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()
