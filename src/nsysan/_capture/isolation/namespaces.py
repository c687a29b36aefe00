"""Leave the host's mounts, network, shared memory and process ids behind."""

import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from nsysan._capture.isolation import linux

_MOUNTS, _IPC, _USER, _PIDS, _NETWORK = 1 << 17, 1 << 27, 1 << 28, 1 << 29, 1 << 30
_SET_FLAGS, _SET_ADDRESS, _UP = 0x8914, 0x8916, 1
_FAILED_ATTEMPTS = {"Ip:": "OutNoRoutes", "Tcp:": "AttemptFails", "Udp:": "NoPorts"}


def enter(*, pids: bool, network: bool) -> None:
    """With `pids`, the next child is process 1 of its own."""
    uid, gid, address = os.geteuid(), os.getegid(), None
    with suppress(OSError, UnicodeError):
        address = socket.gethostbyname(socket.gethostname())
    flags = _MOUNTS | _IPC | _PIDS * pids | _NETWORK * (not network)
    try:
        linux.call("unshare", flags)  # Root stays root, and can read what others own.
    except OSError:
        linux.call("unshare", flags | _USER)
        with suppress(FileNotFoundError):  # gVisor
            Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    if not network:
        _start_loopback(address)


def failed_connections() -> int:
    """So far, in this namespace. Zero where the kernel does not count them."""
    with suppress(OSError, ValueError):
        rows = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
        return sum(
            int(counts[names.index(_FAILED_ATTEMPTS[names[0]])])
            for names, counts in zip(rows[::2], rows[1::2], strict=True)
            if names[0] in _FAILED_ATTEMPTS
        )
    return 0


def _start_loopback(address: str | None) -> None:
    """It also takes the host's address, since torchrun's processes meet under the host's name."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        with suppress(OSError):  # gVisor has it up already.
            fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        if address and not address.startswith("127."):
            alias = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(address))
            with suppress(OSError):
                fcntl.ioctl(control, _SET_ADDRESS, alias)
