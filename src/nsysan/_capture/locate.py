"""Find nsys and the importer that belongs to it."""

import glob
import os
import re
import shlex
import shutil
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._capture.tool import run_tool

INSTALL_HINT = (
    "Install Nsight Systems (https://developer.nvidia.com/nsight-systems), "
    "or name its nsys with --nsys or NSYSAN_NSYS."
)
# Stand-alone installs come first; the copy inside Nsight Compute is a last resort.
_USUAL_PLACES = (
    "/opt/nvidia/nsight-systems*/*/bin/nsys",
    "/opt/nvidia/nsight-systems*/*/target-linux-*/nsys",
    "/usr/local/cuda*/bin/nsys",
    "/usr/local/cuda*/nsight-systems*/bin/nsys",
    "/opt/nvidia/hpc_sdk/*/*/profilers/Nsight_Systems/bin/nsys",
    "C:/Program Files/NVIDIA Corporation/Nsight Systems*/target-windows-x64/nsys.exe",
    "$CONDA_PREFIX/nsight-compute*/host/target-linux-*/nsys",
    "/opt/nvidia/nsight-compute/*/host/target-linux-*/nsys",
    "/usr/local/cuda*/nsight-compute*/host/target-linux-*/nsys",
)


def find_nsys(given: str | Path | None = None) -> Path:
    """Try --nsys, NSYSAN_NSYS, PATH, then the usual folders. A wrong choice is an error."""
    for origin, choice in (("--nsys", given), ("NSYSAN_NSYS", os.environ.get("NSYSAN_NSYS"))):
        if choice:
            found = shutil.which(os.path.expanduser(choice))
            if found is None:
                raise NsysanError(
                    f"{origin} names {choice}, which is not a program. Point it at the nsys file."
                )
            return Path(found).absolute()
    found = shutil.which("nsys") or _installed()
    if found is None:
        raise NsysanError(f"nsys was not found. {INSTALL_HINT}")
    return Path(found).absolute()


def find_importer(nsys: Path) -> Path | None:
    """The program that turns a raw .qdstrm into a report, in a sibling of nsys's own folder."""
    root = nsys.resolve().parent.parent
    return next(iter(sorted(root.glob("*/QdstrmImporter"))), None)


def _installed() -> str | None:
    for pattern in _USUAL_PLACES:
        programs = [path for path in glob.glob(os.path.expandvars(pattern)) if shutil.which(path)]
        if programs:
            return max(programs, key=lambda path: [int(n) for n in re.findall(r"\d+", path)])
    return None


def importer_fault(nsys: Path) -> str | None:
    """What is wrong with the importer, and the remedy; None if nothing is known to be."""
    importer = find_importer(nsys)
    if importer is None:
        return (
            "QdstrmImporter is missing beside nsys. "
            "Install the whole of Nsight Systems, with its host folder."
        )
    if shutil.which("ldd") is None:
        return None
    _, output = run_tool("ldd", importer, timeout=60)
    missing = sorted(set(re.findall(r"(\S+) => not found", output)))
    if not missing:
        return None
    remedy = (
        "Install libdw1 (Debian, Ubuntu) or elfutils-libs (RHEL)."
        if "libdw.so.1" in missing
        else "Install them, or add their folder to LD_LIBRARY_PATH."
    )
    return f"QdstrmImporter cannot load {', '.join(missing)}. {remedy}"


def import_command(stream: Path, nsys: Path | None = None) -> str:
    importer = (find_importer(nsys) if nsys else None) or "QdstrmImporter"
    report = stream.with_suffix(".nsys-rep")
    return shlex.join([str(importer), "-i", str(stream), "-o", str(report)])
