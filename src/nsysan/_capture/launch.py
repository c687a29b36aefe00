"""The one way to start a run that is thrown away: a trial of `tune`, or that of `--calibrate`."""

import getpass
import json
import os
import re
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path

import psutil

from nsysan._base.errors import NsysanError
from nsysan._base.redact import Redactor
from nsysan._capture.hook.shadow import make_shadow
from nsysan._capture.isolation import janitor
from nsysan._capture.isolation.terms import Means, RunEnd, Terms

# An argument in the program beats these, and then meets no network.
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "CLEARML_OFFLINE_MODE": "1",
    "NEPTUNE_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "MLFLOW_TRACKING_URI": "sqlite:///{folder}/mlflow.db",  # It has no switch.
}
_DOWNLOADS_OFF = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "{temp}/torchinductor_{user}",
    "TORCH_EXTENSIONS_DIR": "{cache}/torch_extensions",
    "TRITON_CACHE_DIR": "~/.triton/cache",
    "CUDA_CACHE_PATH": "~/.nv/ComputeCache",
    "PYTORCH_KERNEL_CACHE_PATH": "{cache}/torch/kernels",
    "CUPY_CACHE_DIR": "~/.cupy/kernel_cache",
}
_OFFLINE = re.compile(
    "Network is unreachable|Connection refused|name resolution|HF_HUB_OFFLINE|[Oo]ffline ?[Mm]ode"
    "|outgoing traffic has been disabled|couldn't connect to"
)
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded")
_REFUSED = re.compile(
    "Read-only file system|Permission denied|readonly database|[Uu]nable to (open|create)"
    "|cannot be opened|Value too large for defined data type|cross-device link"
)
_LOG_TAIL = 1 << 16


@dataclass(frozen=True)
class Permissions:
    """What the user has waived."""

    network: bool = False
    no_isolation: bool = False


@dataclass(frozen=True)
class RunSpec:
    command: list[str]
    #: On top of nsysan's own.
    environment: Mapping[str, str] = field(default_factory=dict)
    #: For the run's folder, which NSYSAN_RUN names.
    files: Mapping[str, bytes] = field(default_factory=dict)
    #: What it adds to a compile cache may then be lost.
    beside_others: bool = False


class IsolatedRun:
    """One start of the program. Its `folder` is shared with it, and goes with it."""

    def __init__(self, warden: subprocess.Popen[bytes], folder: Path, terms: Terms) -> None:
        self._warden, self.folder, self._terms = warden, folder, terms
        self.ending, self._over = RunEnd(), False
        self._frozen: list[psutil.Process] = []

    def has_ended(self, wait_s: float) -> bool:
        assert self._warden.stdout
        if not self._over and select.select([self._warden.stdout], [], [], wait_s)[0]:
            self._over = True
            self.hear()
        return self._over

    def hear(self) -> None:
        assert self._warden.stdout
        if line := self._warden.stdout.readline():
            self.ending = RunEnd(**json.loads(line))

    def freeze(self) -> None:
        """The job alone. Its warden must still be able to end it."""
        for process in psutil.Process(self._warden.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.environ().get("NSYSAN_RUN") == str(self.folder):
                    process.suspend()
                    self._frozen.append(process)

    def thaw(self) -> None:
        while self._frozen:
            with suppress(psutil.Error):
                self._frozen.pop().resume()

    def end(self) -> None:
        """Returns once no process of it is left."""
        assert self._warden.stdin
        with suppress(BrokenPipeError):
            self._warden.stdin.close()
        self.has_ended(3600)

    def output(self) -> str:
        with (self.folder / "output").open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
            text = log.read().decode(errors="replace").strip()
        return Redactor.of_job(self._terms.command).secrets(text)

    def filled_disk(self) -> bool:
        said = _NO_ROOM.search(output := self.output()) and "shared memory" not in output
        return self.ending.disk_full or bool(self.ending.code and said)

    def hindrance(self) -> str | None:
        """What of its isolation may have made it fail."""
        output, isolated = self.output(), self._terms.means != Means.NONE
        if not self._terms.network and _OFFLINE.search(output):
            return "It tried to use the network, which a trial may not: --allow-network lets it."
        if isolated and _REFUSED.search(output):
            return (
                "A write may have been refused. Where a trial has no overlay, only the writes of "
                "Python and of a few libraries go to a throwaway folder. Have the program write "
                "in $TMPDIR, or give --no-isolation to let trials change your files."
            )
        if not self._terms.network and self.ending.wanted_network:
            # Weak evidence: a rank that calls before its peer listens is refused too.
            return "A connection was refused. If the job needs the network, give --allow-network."
        return None


class Sandbox(ExitStack):
    """Its `folder` lasts from run to run, and is removed even if nsysan is killed."""

    folder: Path

    def __init__(self, permissions: Permissions) -> None:
        super().__init__()
        self.permissions = permissions
        *isolating, none = Means
        self._means = [none] if permissions.no_isolation else isolating
        #: That of the latest run.
        self.isolation: str | None = None

    def __enter__(self) -> "Sandbox":
        temp, pipe = os.path.realpath(tempfile.gettempdir()), subprocess.PIPE
        command = [sys.executable, "-IS", janitor.__file__, temp]
        self._janitor = self.enter_context(
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
            )
        )
        assert self._janitor.stdout
        if not (root := os.fsdecode(self._janitor.stdout.read())):
            self.close()
            raise NsysanError(f"Cannot make a folder in {temp}. Point TMPDIR at one with room.")
        self.folder = Path(root, "kept")
        self.folder.mkdir()
        return self

    @contextmanager
    def launch(self, spec: RunSpec) -> Iterator[IsolatedRun]:
        faults: dict[str, str] = {}
        for means in list(self._means):
            with self._start(spec, means) as run:
                if run.ending.unstarted:
                    raise NsysanError(f"Cannot run {spec.command[0]}: {run.ending.unstarted}.")
                if run.ending.isolation:
                    self._means, self.isolation = [means], run.ending.isolation
                    yield run
                    return
                why = run.ending.unproven or run.output().rpartition("\n")[2]
                faults.setdefault(means.split()[0], why)
        reasons = "; ".join(f"{means}: {why}" for means, why in faults.items())
        raise NsysanError(
            f"This machine cannot keep a trial from changing your files ({reasons}), so nothing "
            "was run. Allow user namespaces or Landlock. Or give --no-isolation: each trial then "
            "writes, deletes and uploads whatever the program does."
        )

    @contextmanager
    def _start(self, spec: RunSpec, means: Means) -> Iterator[IsolatedRun]:
        assert self._janitor.stdin
        # The same path for each lone run, and a short one: that of a socket in it is limited.
        free = (f"r{n}" for n in count() if not self.folder.with_name(f"r{n}").exists())
        (folder := self.folder.with_name(next(free) if spec.beside_others else "run")).mkdir()
        try:
            for name, content in spec.files.items():
                (folder / name).write_bytes(content)
            if means != Means.NONE:
                make_shadow(str(folder))
            terms, pipe = self._terms(spec, means, folder), subprocess.PIPE
            with (
                (folder / "output").open("ab") as log,
                subprocess.Popen(
                    [sys.executable, "-P", "-m", "nsysan._capture.isolation.warden"],
                    bufsize=0,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=log,
                    pass_fds=[self._janitor.stdin.fileno()],  # It waits for the warden too.
                    start_new_session=True,
                ) as warden,
            ):
                assert warden.stdin
                with suppress(BrokenPipeError):
                    warden.stdin.write(json.dumps(asdict(terms)).encode() + b"\n")
                run = IsolatedRun(warden, folder, terms)
                try:
                    run.hear()
                    yield run
                finally:
                    run.end()
        finally:
            janitor.remove(str(folder))

    def _terms(self, spec: RunSpec, means: Means, folder: Path) -> Terms:
        network = self.permissions.network or means == Means.NONE
        switches = _TRACKERS_OFF | ({} if network else _DOWNLOADS_OFF)
        environment = {name: value.format(folder=folder) for name, value in switches.items()}
        environment = {**os.environ, **environment, **spec.environment, "NSYSAN_RUN": str(folder)}
        places = str(folder), str(self.folder), _caches()
        return Terms(spec.command, environment, means, network, *places, spec.beside_others)


def _caches() -> dict[str, str]:
    user = f"uid_{os.getuid()}"
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    places = {"temp": tempfile.gettempdir(), "user": user, "cache": cache}
    paths = {name: os.environ.get(name) or path.format(**places) for name, path in _CACHES.items()}
    return {name: os.path.realpath(os.path.expanduser(path)) for name, path in paths.items()}
