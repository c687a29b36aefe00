"""What this machine can record, and how to mend what it cannot."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._capture.locate import find_nsys, importer_fault
from nsysan._capture.programs import find_python
from nsysan._capture.tool import (
    free_temp_bytes,
    last_words,
    nsys_version,
    run_tool,
    temp_space_fault,
)

_ASK_TORCH = (
    "import json, torch;"
    "print('\\n' + json.dumps([torch.__version__, torch.version.cuda, torch.cuda.is_available()]))"
)


@dataclass(frozen=True)
class Check:
    name: str
    #: None: could not be checked.
    ok: bool | None
    detail: str


def examine(nsys: str | None, python: str | None) -> Iterator[Check]:
    found = _check("nsys", lambda: _nsys(nsys))
    yield found
    if found.ok:
        yield _check("importer", lambda: _importer(find_nsys(nsys)))
    else:
        yield Check("importer", None, "Needs a working nsys.")
    driver = _check("driver", _driver)
    yield driver
    yield _check("GPU", _gpus) if driver.ok else Check("GPU", None, "Needs a working driver.")
    yield _check("torch", lambda: _torch(find_python(python)))
    yield _check("temp space", _temp_space)


def _check(name: str, probe: Callable[[], str]) -> Check:
    try:
        return Check(name, True, probe())
    except NsysanError as error:
        return Check(name, False, str(error))


def _nsys(given: str | None) -> str:
    nsys = find_nsys(given)
    version = nsys_version(nsys)
    if version is None:
        raise NsysanError(f"{nsys} does not answer --version as nsys does. Reinstall it.")
    return f"{version} at {nsys}"


def _importer(nsys: Path) -> str:
    """Only a recording proves it: installs differ in where the importer is, and some have none."""
    with tempfile.TemporaryDirectory(prefix="nsysan-") as temp:
        report = Path(temp, "check.nsys-rep")
        flags = ("--trace=osrt", "--sample=none", "--cpuctxsw=none")
        output = str(report.with_suffix("")).replace("%", "%%")
        _, said = run_tool(
            nsys, "profile", *flags, "-o", output, sys.executable, "-Sc", "", timeout=120
        )
        if report.exists():
            return "a trial recording became a report"
    raise NsysanError(
        importer_fault(nsys)
        or f"A trial recording gave no report. Reinstall nsys or try another.{last_words(said)}"
    )


def _ask_smi(field: str) -> tuple[int, str]:
    smi = shutil.which("nvidia-smi")
    if smi is None:
        raise NsysanError(
            "nvidia-smi was not found. Install NVIDIA's driver; start a container with --gpus all."
        )
    return run_tool(smi, f"--query-gpu={field}", "--format=csv,noheader", timeout=60)


def _driver() -> str:
    code, output = _ask_smi("driver_version")
    if "No devices" in output:
        return "answers"
    if code != 0 or not output.strip():
        raise NsysanError(
            f"nvidia-smi failed. Reboot after a driver update, or reinstall it.{last_words(output)}"
        )
    return output.split()[0]


def _gpus() -> str:
    code, output = _ask_smi("name")
    names = output.strip().splitlines()
    if code != 0 or not names:
        raise NsysanError("None is visible. Ask the scheduler or the container for one.")
    return ", ".join(f"{names.count(name)} × {name}" for name in dict.fromkeys(names))


def _torch(python: str) -> str:
    _, output = run_tool(python, "-c", _ASK_TORCH, timeout=300)
    answers = [line for line in output.splitlines() if line.startswith('["')]
    if not answers:
        raise NsysanError(
            f"{python} cannot import torch. Install it there, or name another Python with "
            f"--python. Other programs can be recorded without it.{last_words(output, 1)}"
        )
    version, cuda, available = json.loads(answers[-1])
    if cuda is None:
        raise NsysanError(f"{version} in {python} is built without CUDA. Install a CUDA build.")
    if not available:
        raise NsysanError(
            f"{version} in {python} sees no GPU. "
            f"Check CUDA_VISIBLE_DEVICES, and that the driver supports CUDA {cuda}."
        )
    return f"{version} with CUDA {cuda} in {python}"


def _temp_space() -> str:
    if fault := temp_space_fault():
        raise NsysanError(fault)
    return f"{free_temp_bytes() / (1 << 30):.0f} GiB free in {tempfile.gettempdir()}"
