"""The one error boundary: whatever happens, a message and an exit code that means it."""

import errno
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, NoReturn, TextIO, cast

import click

from nsysan._base.errors import NsysanError, ProgramError

_FAILED, _UNUSABLE, _BUG = 1, 2, 70


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: Any) -> Any:
        """click would turn these into exit 1, which is the code of a failed gate."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except (EOFError, BrokenPipeError) as error:
            raise RuntimeError(repr(error)) from error


def run(command: Callable[[], object]) -> None:
    with _streams(), _signals_unwind():
        try:
            try:
                command()
            finally:
                sys.stdout.flush()
        except ProgramError as error:
            _fail(str(error), _FAILED)
        except NsysanError as error:
            _fail(str(error), _UNUSABLE)
        except MemoryError:
            _fail("Out of memory. Analyse a part of the trace with --window START:END.", _UNUSABLE)
        except OSError as error:
            _silence(sys.stdout)  # Python would try the failed stream again on its way out.
            what = error.filename or "Cannot write the output"
            _fail(f"{what}: {error.strerror or error}.", _UNUSABLE)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except Exception:
            _fail(f"nsysan failed inside, which is a bug.\n{traceback.format_exc()}", _BUG)


def _fail(message: str, code: int) -> NoReturn:
    from nsysan._render.console import say

    say(f"error: {message.rstrip()}", "red")
    sys.exit(code)


class _Stream:
    """Whether anyone reads what a command prints changes neither its work nor its exit code."""

    def __init__(self, stream: TextIO, ignores: Callable[[OSError], bool]) -> None:
        self._stream, self._ignores = stream, ignores

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            if not self._ignores(error):
                raise
            _silence(self._stream)


@contextmanager
def _streams() -> Iterator[None]:
    def guarded(stream: TextIO | None, ignores: Callable[[OSError], bool]) -> TextIO:
        if stream is None:  # Started without it. The lowest free descriptor is its own.
            stream = open(os.devnull, "w", opener=_inheritable)  # noqa: SIM115
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
        return cast(TextIO, _Stream(stream, ignores))

    # A result that met a full disk is an error. A lost message is not.
    out = guarded(sys.stdout, lambda error: error.errno == errno.EPIPE)
    with redirect_stdout(out), redirect_stderr(guarded(sys.stderr, lambda _: True)):
        yield


def _inheritable(path: str, flags: int) -> int:
    os.set_inheritable(descriptor := os.open(path, flags), True)
    return descriptor


def _silence(stream: TextIO) -> None:
    with suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def _signals_unwind() -> Iterator[None]:
    """As an exception, a signal removes half-written files on its way."""
    with ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
            number = getattr(signal, name, None)
            on_main = threading.current_thread() is threading.main_thread()
            if number and on_main and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
