"""A throwaway view of the file system, in a mount namespace of this process's own.

Every mount becomes read-only. Overlays then make folders writable again, into the run's own folder.
An overlay that cannot be made leaves its folder read-only, which is as safe.
"""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nsysan._capture.isolation import linux, samples
from nsysan._capture.isolation.terms import SHARED_MEMORY, SYSTEM_SOCKETS, Terms

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 18
_FLAGS = {"nosuid": 2, "nodev": 4, "noexec": 8}  # A user namespace may not clear these.
# An overlay on GPFS has crashed a kernel, so no type is ever tried that is not listed here.
_HOLD_LAYERS = ("ext4", "xfs", "btrfs", "f2fs", "tmpfs")
_LOCAL = (*_HOLD_LAYERS, "ext2", "ext3", "zfs", "overlay")
_REMOTE = ("nfs", "nfs4")  # Only the project's and the home's, as another's server may be down.
_MOST_OVERLAYS = 300
_TMP = "/tmp"  # nsys writes here, whatever TMPDIR says.


class Mount(NamedTuple):
    kind: str
    options: list[str]


def can_overlay() -> bool:
    """From Linux 5.11. An overlay can crash gVisor, which gives itself out as 4.x."""
    release = os.uname().release
    version = [int(number) for number in re.findall(r"\d+", release)[:2]]
    return version >= [5, 11] and "gvisor" not in release.lower()


def host_sockets() -> set[str]:
    """Ask before leaving the host's network: a socket's file leads out of any namespace."""
    listed = os.fsdecode(Path("/proc/net/unix").read_bytes())
    found = set(re.findall(r"^(?:\S+ +){7}(/.*)$", listed, re.MULTILINE))
    found |= {path for path, mount in _mounts().items() if mount.kind in _LOCAL}
    return {os.path.realpath(path) for path in found if _is(stat.S_IFSOCK, path)}


class View:
    def __init__(self, terms: Terms) -> None:
        self._terms, self._cwd = terms, os.getcwd()
        self._near = [self._cwd, os.path.realpath(os.path.expanduser("~"))]
        _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
        self._mounts = _mounts()
        self._on_disk = self._mount_of(terms.folder).kind in _HOLD_LAYERS
        #: Where the writes go.
        self.layers = os.path.join(terms.folder, "layers")
        #: The variables of the compile caches that stay warm where they are.
        self.warm: set[str] = set()
        self._uppers: dict[str, str] = {}

    def enter(self, sockets: set[str], *, pids: bool) -> None:
        terms = self._terms
        if pids:
            _mount("proc", "/proc", "proc", sum(_FLAGS.values()))
        for folder in (terms.folder, terms.kept):
            _mount(folder, folder, flags=_BIND)
        os.mkdir(self.layers)
        if can_overlay() and not self._on_disk:
            _mount("tmpfs", self.layers, "tmpfs")
        self._make_read_only()
        # Overlays are about to cover these.
        own = {folder: _held(folder) for folder in (terms.folder, terms.kept)}
        allowed = (each for each in sockets if terms.network or re.search(SYSTEM_SOCKETS, each))
        reachable = {each: _held(each) for each in allowed}
        caches = {path: _held(path) for path in terms.caches.values() if self._takes_overlay(path)}
        layers = _held(self.layers)
        if can_overlay():
            data = {
                path: _held(path) for path in samples.known_folders(terms) if os.path.isdir(path)
            }
            for folder in sorted(self._folders(), key=self._is_far)[:_MOST_OVERLAYS]:
                with suppress(OSError):
                    self._overlay(folder, _held(folder), tempfile.mkdtemp(dir=layers))
            for path, held in data.items():
                _mount(held, path, flags=_BIND)
        if os.path.isdir(SHARED_MEMORY):
            self._replace_shared_memory(tempfile.mkdtemp(dir=layers))
        if os.path.isdir(_TMP) and not os.access(_TMP, os.W_OK):
            _mirror(_TMP, tempfile.mkdtemp(dir=own[terms.folder]))
        for folder, held in own.items():
            _mount(held, folder, flags=_BIND | _RECURSIVE)
        for variable, path in terms.caches.items():
            with suppress(OSError):
                self._keep_warm(variable, path, caches.get(path))
        for path in sockets:
            with suppress(OSError):
                _mount(reachable.get(path, os.devnull), path, flags=_BIND)
        os.chdir(self._cwd)

    def is_untouched(self, path: str) -> bool:
        """Whether it lies in an overlay, and holds no write so far."""
        folder = max((each for each in self._uppers if _within(path, each)), key=len, default=None)
        if folder is None or any(_within(path, own) for own in (self._terms.folder, SHARED_MEMORY)):
            return False
        upper = os.path.join(self._uppers[folder], os.path.relpath(path, folder))
        is_near = any(_within(each, path) for each in (*self._near, self._terms.folder))
        return not (is_near or (os.listdir(upper) if path == folder else os.path.lexists(upper)))

    def _make_read_only(self) -> None:
        for path, mount in self._mounts.items():
            if "ro" not in mount.options and not _within(path, "/proc"):
                flags = sum(_FLAGS.get(option, 0) for option in mount.options)
                try:
                    _mount("none", path, flags=_REMOUNT | _BIND | _READ_ONLY | flags)
                except OSError as error:
                    # What is hidden under another mount, or barred to us, the job cannot reach.
                    if os.path.ismount(path):
                        raise OSError(error.errno, f"{path} cannot be made read-only") from error

    def _folders(self) -> Iterator[str]:
        """The largest that have no mount beneath them, which an overlay would hide."""
        todo = [path for path in self._mounts if self._takes_overlay(path)]
        while todo:
            folder = todo.pop()
            if any(_within(folder, each) for each in ("/proc", "/sys", "/dev")):
                continue
            if not any(path != folder and _within(path, folder) for path in self._mounts):
                yield folder
                continue
            with suppress(OSError), os.scandir(folder) as entries:
                inner = (each.path for each in entries if each.is_dir(follow_symlinks=False))
                todo += [path for path in inner if path not in self._mounts]

    def _takes_overlay(self, path: str) -> bool:
        mount = self._mount_of(path)
        is_near = mount in map(self._mount_of, self._near)
        listed = mount.kind in _LOCAL or (mount.kind in _REMOTE and is_near)
        return can_overlay() and listed and "rw" in mount.options and _is(stat.S_IFDIR, path)

    def _overlay(self, folder: str, lower: str, layer: str) -> None:
        upper = os.path.join(layer, "upper")
        # A user namespace cannot copy up a folder of another owner, such as one above the project.
        nested = [each for each in self._near if _within(each, folder)]
        for each in (folder, *nested):
            parts = Path(each).relative_to(folder).parts
            for depth in range(len(parts) + 1):
                with suppress(FileNotFoundError):
                    _make_alike(Path(upper, *parts[:depth]), Path(lower, *parts[:depth]))
        # Without `volatile`, taking down each overlay would flush the whole disk.
        mode = "redirect_dir=on" if _is_hosts_root() else "userxattr"
        places = f"upperdir={(upper := _held(upper))},workdir={_held(tempfile.mkdtemp(dir=layer))}"
        _mount("overlay", folder, "overlay", options=f"lowerdir={lower},{places},volatile,{mode}")
        self._uppers[folder] = upper

    def _replace_shared_memory(self, private: str) -> None:
        """As large as the real one, and with the data sets that the user keeps there."""
        real = os.path.realpath(SHARED_MEMORY)
        _mount("tmpfs", private, "tmpfs", options=f"size={shutil.disk_usage(real).total}")
        with suppress(OSError):
            if self._takes_overlay(real):
                self._overlay(real, _held(real), private)
                return
        _mirror(real, tempfile.mkdtemp(dir=private))

    def _keep_warm(self, variable: str, path: str, lower: str | None) -> None:
        """The user's cache, under a layer that all the runs share."""
        if lower and self._on_disk:
            os.makedirs(layer := os.path.join(self._terms.kept, f"over-{variable}"), exist_ok=True)
            if self._terms.beside_others:  # A layer takes the writes of one overlay at a time.
                shared, layer = layer, tempfile.mkdtemp(dir=self._terms.folder)
                shutil.copytree(f"{shared}/upper", f"{layer}/upper", symlinks=True)
            self._overlay(path, lower, layer)
            self.warm.add(variable)

    def _mount_of(self, path: str) -> Mount:
        above = (each for each in self._mounts if _within(path, each))
        return self._mounts.get(max(above, key=len, default=""), Mount("", []))

    def _is_far(self, folder: str) -> bool:
        wanted = (*self._near, self._terms.folder)
        return not any(_within(each, folder) or _within(folder, each) for each in wanted)


def _mirror(folder: str, empty: str) -> None:
    """Put a folder in its place that takes new files, and shows the old ones as they are."""
    real, names = _held(folder), os.listdir(folder)
    _mount(empty, folder, flags=_BIND)
    for name in names:
        old, new = Path(real, name), Path(folder, name)
        with suppress(OSError):
            if old.is_symlink():
                new.symlink_to(old.readlink())
            else:
                new.mkdir() if old.is_dir() else new.touch()
                _mount(str(old), str(new), flags=_BIND | _RECURSIVE)


def _mounts() -> dict[str, Mount]:
    """Of mounts on one path, the top one."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
        kind = fields[fields.index(b"-") + 1].decode()
        found[os.fsdecode(path)] = Mount(kind, fields[5].decode().split(","))
    return found


def _mount(source: str, target: str, kind: str = "none", flags: int = 0, options: str = "") -> None:
    linux.call("mount", source, target, kind, flags, options or None)


def _held(path: str) -> str:
    """A name for it that no later mount hides, and that has no comma or colon."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _make_alike(folder: Path, model: Path) -> None:
    status = model.stat()
    folder.mkdir(exist_ok=True)
    folder.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
    with suppress(OSError):
        os.chown(folder, status.st_uid, status.st_gid)


def _is_hosts_root() -> bool:
    return Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]


def _is(kind: int, path: str) -> bool:
    with suppress(OSError):
        return stat.S_IFMT(os.stat(path).st_mode) == kind
    return False


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
