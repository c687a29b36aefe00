"""Explain why nsys left a raw .qdstrm in place of a report."""

import re
import shlex
import shutil
from pathlib import Path

from nsysan._capture.locate import find_importer
from nsysan._capture.tool import run_tool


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
