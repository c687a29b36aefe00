"""An nsys for what needs a GPU or a broken install. Its report holds its arguments as JSON."""

import json
import os
import shutil
import subprocess
import sys

HEADER = "NVIDIA Tegra Profiler Report\n"
fault, arguments = os.environ.get("NSYS_STAND_IN_FAULT"), sys.argv[1:]


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def profile():
    if "--" in arguments:  # as before 2025
        sys.exit("option is ambiguous")
    own, command = arguments[: arguments.index("-o") + 2], arguments[arguments.index("-o") + 2 :]
    code = subprocess.call(command)
    stem = own[own.index("-o") + 1].replace("%%", "%")
    if fault == "stray":
        stem = os.path.join(os.environ["TMPDIR"], "nsys-report-1a2b")
    if fault == "no-importer":
        write(f"{stem}.qdstrm", "QuadD")
    elif fault != "no-report":
        write(f"{stem}.nsys-rep", HEADER + json.dumps([os.environ["TMPDIR"], *own]))
    return code


def export():
    target = arguments[arguments.index("--output") + 1]
    if fault in ("too-old", "disk-full"):
        write(target, "SQLite format 3\0")
        print("[libprotobuf ERROR]" if fault == "too-old" else "No space left on device")
        return 1
    shutil.copyfile(os.environ["NSYS_STAND_IN_EXPORT"], target)
    return 0


if arguments == ["--version"]:
    print("NVIDIA Nsight Systems version 2025.3.1.0-1")
elif arguments[1:] == ["--help"]:
    newer = "--discard-environment --resolve-symbols --python-sampling"
    print("--trace", newer if fault == "can-discard" else "")
else:
    sys.exit({"profile": profile, "export": export}[arguments[0]]())
