"""Run a command as on another kind of machine: `python machine.py KIND COMMAND...`.

| kind | is like | gives |
|---|---|---|
| as_it_is | | `overlay`, where namespaces are allowed |
| user | the same for a user who is not root | `overlay` |
| old | gVisor, or a kernel before 5.11 | `read_only` |
| docker | Docker's default seccomp profile | `landlock` |
| bare | the same without Landlock | a refusal |
"""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

UNSHARE, LANDLOCK = {"x86_64": 272, "aarch64": 97}[os.uname().machine], 444
LIBC = ctypes.CDLL(None, use_errno=True)


def refuse(errors):
    code = [(0x20, 0, 0, 0)]
    for call, error in errors.items():
        code += [(0x15, 0, 1, call), (0x06, 0, 0, 0x50000 | error)]
    code.append((0x06, 0, 0, 0x7FFF0000))
    packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    assert LIBC.prctl(38, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
    assert LIBC.prctl(22, 2, struct.pack("HP", len(code), ctypes.addressof(packed))) == 0


def become(kind):
    if kind == "user":  # who still owns this user's files, but has no privilege after `exec`
        uid, gid = os.geteuid(), os.getegid()
        assert LIBC.unshare(0x10000000) == 0
        for name, text in {"setgroups": "deny", "uid_map": uid, "gid_map": gid}.items():
            Path("/proc/self", name).write_text(text if text == "deny" else f"1234 {text} 1")
    elif kind == "old":
        LIBC.personality(0x20000)  # `uname` then says 2.6
    elif kind == "docker":
        refuse({UNSHARE: errno.EPERM})
    elif kind == "bare":
        refuse({UNSHARE: errno.EPERM, LANDLOCK: errno.ENOSYS})
    else:
        assert kind == "as_it_is"


if __name__ == "__main__":
    become(sys.argv[1])
    os.execvp(sys.argv[2], sys.argv[2:])
