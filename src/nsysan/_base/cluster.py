"""Run one function over many files on a Dask cluster that is already up."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from nsysan._base.errors import NsysanError
from nsysan._base.pool import Lost

_T = TypeVar("_T")
_R = TypeVar("_R")
CONNECT_S = 10
PATIENCE_S = 60  # with no worker at all; a cluster that scales on demand needs a moment
_POLL_S = 0.1
_SAME_INSTALL = "The scheduler and every worker need this version of nsysan."


def map_on_cluster(
    work: Callable[[_T], _R], items: Sequence[_T], address: str, tick: Callable[[], None]
) -> list[_R | Lost]:
    """As `map_locally`. Dask itself hands a dead worker's files to another."""
    with _connect(address) as client:
        try:
            return _gather(client, client.map(work, items, pure=False), address, tick)
        except (OSError, CancelledError) as error:
            raise NsysanError(
                f"Lost the Dask scheduler at {address}. Restart it, or leave out --scheduler."
            ) from error


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise NsysanError("--scheduler needs Dask: pip install 'nsysan[dask]'.") from error
    if not address.strip():  # Dask would start a cluster of its own
        raise NsysanError("--scheduler is empty. Give an address such as tcp://HOST:8786.")
    connect: Any = distributed.Client
    try:
        return connect(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise NsysanError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Give the address that "
            "`dask scheduler` printed, such as tcp://HOST:8786."
        ) from error


def _gather(client: Any, futures: list[Any], address: str, tick: Callable[[], None]) -> list[Any]:
    """Polls, since Dask's own waits last for ever on a cluster that has lost its workers."""
    import distributed

    results, pending, staffed = {}, set(futures), time.monotonic()
    while pending:
        time.sleep(_POLL_S)
        for future in [each for each in pending if each.done()]:
            try:
                # A worker may die between finishing a file and handing over the result.
                results[future.key] = future.result(timeout=CONNECT_S)
            except TimeoutError:
                continue
            except distributed.KilledWorker:
                results[future.key] = Lost("it killed several workers, perhaps out of memory")
            except (OSError, CancelledError):
                raise
            except Exception as error:
                raise NsysanError(
                    f"The Dask cluster at {address} cannot run nsysan: {error}. {_SAME_INSTALL}"
                ) from error
            pending.remove(future)
            future.release()
            tick()
        if not pending or client.nthreads():
            staffed = time.monotonic()
        elif time.monotonic() - staffed > PATIENCE_S:
            raise NsysanError(
                f"The Dask scheduler at {address} has had no worker for {PATIENCE_S} s. "
                f"Start some with `dask worker {address}`."
            )
    return [results[future.key] for future in futures]
