"""What Landlock leaves open: connections, a file's mode and times, and shared memory.

A seccomp filter holds those calls until the warden has answered. This guards against accidents:
a program that means to could change an argument after it was read.
"""

import ctypes
import errno
import fcntl
import os
import re
import shutil
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from nsysan._capture.isolation import linux
from nsysan._capture.isolation.terms import SHARED_MEMORY, SYSTEM_SOCKETS, Terms

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_Path = tuple[int | None, int | None]  # the arguments with a descriptor, and with a name under it
_NAME, _OPEN, _AT = (None, 0), (0, None), (0, 1)


class Call(NamedTuple):
    x86_64: int | None
    aarch64: int | None
    paths: tuple[_Path, ...] = ()
    #: Landlock refuses it outside the run's folders and /dev/shm.
    covered: bool = True
    #: It is held only if this argument has one of these bits.
    only_if: tuple[int, int] | None = None


_CALLS = {
    "open": Call(2, None, (_NAME,), only_if=(1, _WRITING)),
    "openat": Call(257, 56, (_AT,), only_if=(2, _WRITING)),
    "creat": Call(85, None, (_NAME,)),
    "mkdir": Call(83, None, (_NAME,)),
    "mkdirat": Call(258, 34, (_AT,)),
    "rmdir": Call(84, None, (_NAME,)),
    "unlink": Call(87, None, (_NAME,)),
    "unlinkat": Call(263, 35, (_AT,)),
    "link": Call(86, None, ((None, 1),)),
    "linkat": Call(265, 37, ((2, 3),)),
    "rename": Call(82, None, (_NAME, (None, 1))),
    "renameat": Call(264, 38, (_AT, (2, 3))),
    "renameat2": Call(316, 276, (_AT, (2, 3))),
    "truncate": Call(76, 45, (_NAME,), covered=False),
    "chmod": Call(90, None, (_NAME,), covered=False),
    "fchmod": Call(91, 52, (_OPEN,), covered=False),
    "fchmodat": Call(268, 53, (_AT,), covered=False),
    "fchmodat2": Call(452, 452, (_AT,), covered=False),
    "chown": Call(92, None, (_NAME,), covered=False),
    "fchown": Call(93, 55, (_OPEN,), covered=False),
    "lchown": Call(94, None, (_NAME,), covered=False),
    "fchownat": Call(260, 54, (_AT,), covered=False),
    "utime": Call(132, None, (_NAME,), covered=False),
    "utimes": Call(235, None, (_NAME,), covered=False),
    "utimensat": Call(280, 88, (_AT,), covered=False),
    "setxattr": Call(188, 5, (_NAME,), covered=False),
    "lsetxattr": Call(189, 6, (_NAME,), covered=False),
    "fsetxattr": Call(190, 7, (_OPEN,), covered=False),
    "removexattr": Call(197, 14, (_NAME,), covered=False),
    "lremovexattr": Call(198, 15, (_NAME,), covered=False),
    "fremovexattr": Call(199, 16, (_OPEN,), covered=False),
    "shmget": Call(29, 194),
    "connect": Call(42, 203),
    "sendto": Call(44, 206, only_if=(5, 0xFFFF)),  # with an address
}
_ADDRESSES = {"connect": 1, "sendto": 4}  # the argument; the next is its length
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_LOAD, _IF_EQUAL, _IF_ANY, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _HOLD = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _LISTENER, _UNINTERRUPTED, _GO_ON = 1, 1 << 3, 1 << 5, 1
_RECEIVE, _SEND, _SET_FLAGS, _WAKE_AT_ONCE = 0xC0502100, 0xC0182101, 0x40082104, 1
_REQUEST, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CWD = -100
# nsys cannot record without making these, whatever TMPDIR says.
_OF_NSYS = re.compile(r"/tmp/(injection_config_|nsys-RunShellCommand-)\w+")
_ADD_DESCRIPTOR = 0x40182103


def install(*, network: bool) -> int:
    """In the job's process. The descriptor is for a `Gate`."""
    code = [(_LOAD, 0, 0, 0)]
    for number, name in _names().items():
        if network and name in _ADDRESSES:
            continue
        held = [(_RETURN, 0, 0, _HOLD)]
        if only_if := _CALLS[name].only_if:
            test = [(_LOAD, 0, 0, 16 + 8 * only_if[0]), (_IF_ANY, 0, 1, only_if[1])]
            held = [*test, *held, (_RETURN, 0, 0, _ALLOW)]
        code += [(_IF_EQUAL, 0, len(held), number), *held]
    code.append((_RETURN, 0, 0, _ALLOW))
    packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    program, seccomp = struct.pack("HP", len(code), ctypes.addressof(packed)), _SECCOMP[_machine()]
    with suppress(OSError):  # from Linux 5.19
        return linux.call("syscall", seccomp, _SET_FILTER, _LISTENER | _UNINTERRUPTED, program)
    return linux.call("syscall", seccomp, _SET_FILTER, _LISTENER, program)


class _ForNsys(Exception):
    """With the path that it asks for."""


class Gate:
    def __init__(self, listener: int, terms: Terms) -> None:
        self.listener, self._names = listener, _names()
        self._own = (terms.folder + "/", terms.kept + "/")
        self._shared = os.path.realpath(SHARED_MEMORY) + "/"
        self._made: set[str] = set()
        self._system_v_users: set[int] = set()
        self.wanted_network = False
        with suppress(OSError):  # from Linux 6.6
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_AT_ONCE)

    def answer(self) -> None:
        request = bytearray(_REQUEST.size)
        with suppress(OSError):  # The caller may be gone.
            fcntl.ioctl(self.listener, _RECEIVE, request)
            id_, thread, _, number, _, _, *arguments = _REQUEST.unpack(request)
            try:
                fault = self._fault(self._names[number], thread, arguments)
            except _ForNsys as wanted:
                answer = _ANSWER.pack(id_, self._make(wanted.args[0], id_), 0, 0)
                fcntl.ioctl(self.listener, _SEND, answer)
                return
            except (OSError, OverflowError, struct.error):
                fault = errno.EACCES
            fcntl.ioctl(self.listener, _SEND, _ANSWER.pack(id_, 0, -fault, 0 if fault else _GO_ON))

    def remove_leftovers(self) -> None:
        for path in self._made:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                os.unlink(path)
        with suppress(OSError):
            for row in map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines()[1:]):
                if int(row[4]) in self._system_v_users:
                    linux.call("shmctl", int(row[1]), 0, None)

    def _fault(self, name: str, thread: int, arguments: list[int]) -> int:
        if name in _ADDRESSES:
            pointer, length = arguments[_ADDRESSES[name] :][:2]
            return self._connection_fault(thread, _read(thread, pointer, length & 0xFF))
        if name == "shmget":
            status = Path(f"/proc/{thread}/status").read_text()
            self._system_v_users.update(map(int, re.findall(r"Tgid:\s*(\d+)", status)))
        call = _CALLS[name]
        follows = not call.covered or name in ("open", "openat", "creat")
        for at, named in call.paths:
            folder = _CWD if at is None else ctypes.c_int(arguments[at]).value
            pointer = 0 if named is None else arguments[named]
            text = _read(thread, pointer, 4096).partition(b"\0")[0] if pointer else b""
            path = self._real(thread, folder, text, follows)
            if name == "openat" and _OF_NSYS.fullmatch(path) and not os.path.lexists(path):
                raise _ForNsys(path)
            if not self._may_change(path, call):
                return errno.EROFS
        return 0

    def _make(self, path: str, request: int) -> int:
        """As a link into the run's folder. Returns the caller's descriptor of it."""
        with open(self._own[0] + os.path.basename(path), "w+b") as file:
            os.symlink(file.name, path)
            self._made.add(path)
            wish = bytearray(struct.pack("Q4I", request, 0, file.fileno(), 0, 0))
            return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, wish))

    def _real(self, thread: int, folder: int, text: bytes, follows: bool) -> str:
        name = os.fsdecode(text)
        if name.startswith(self._shared + "torch_"):  # twice for each tensor of each batch
            return name
        start = f"/proc/{thread}/cwd" if folder == _CWD else f"/proc/{thread}/fd/{folder}"
        path = os.path.join(start, re.sub("^/proc/self/", f"/proc/{thread}/", name)).rstrip("/")
        head, tail = (path, "") if follows else os.path.split(path)
        return os.path.join(os.path.realpath(head), tail).rstrip("/")

    def _may_change(self, path: str, call: Call) -> bool:
        if (path + "/").startswith(self._own):
            return True
        if not path.startswith(self._shared):
            return call.covered
        segment = self._shared + path[len(self._shared) :].partition("/")[0]
        if segment not in self._made and not os.path.lexists(segment):
            self._made.add(segment)
        return segment in self._made

    def _connection_fault(self, thread: int, address: bytes) -> int:
        """Only the job's own processes may be reached."""
        (family,) = struct.unpack_from("H", address)
        if family == socket.AF_UNIX:
            if address[2:3] == b"\0":  # abstract, and listed with @ for each zero
                name = os.fsdecode(address[2:].replace(b"\0", b"@"))
            else:
                name = os.fsdecode(address[2:].partition(b"\0")[0])
                if name.startswith(self._own):  # for each tensor of each batch
                    return 0
                path = os.path.realpath(os.path.join(f"/proc/{thread}/cwd", name))
                if re.search(SYSTEM_SOCKETS, path) or not os.path.exists(path):
                    return 0
            if name in _own_addresses("unix"):
                return 0
        elif family in (socket.AF_INET, socket.AF_INET6):
            host = address[4:8] if family == socket.AF_INET else address[8:24]
            ports = {each[1] for each in _own_addresses("inet") if isinstance(each, tuple) and each}
            if int.from_bytes(address[2:4]) in ports and _is_local(family, host):
                return 0
            self.wanted_network = True
        else:
            return 0
        return errno.ECONNREFUSED


def _machine() -> str:
    if (machine := os.uname().machine) not in _SECCOMP:
        raise OSError(errno.ENOSYS, f"the system calls of {machine} are not known")
    return machine


def _names() -> dict[int, str]:
    numbers = {name: getattr(call, _machine()) for name, call in _CALLS.items()}
    return {number: name for name, number in numbers.items() if number is not None}


def _read(thread: int, pointer: int, length: int) -> bytes:
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, length, pointer)
    finally:
        os.close(memory)


def _own_addresses(kind: str) -> set[object]:
    job = {each.pid for each in psutil.Process().children(recursive=True)}
    return {each.laddr for each in psutil.net_connections(kind) if each.pid in job}


def _is_local(family: int, host: bytes) -> bool:
    with suppress(OSError, ValueError), socket.socket(family) as probe:
        probe.bind((socket.inet_ntop(family, host), 0))
        return True
    return False
