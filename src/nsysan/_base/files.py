"""Write a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nsysan._base.errors import NsysanError


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `target` only if the block succeeds."""
    draft = target.parent / f".nsysan-{secrets.token_hex(6)}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        os.replace(draft, target)
    except OSError as error:
        raise NsysanError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Free some space or choose another place with -o."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()
