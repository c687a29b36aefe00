"""From the command line to the programs to run and their names."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nsysan._base.errors import NsysanError

_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LAUNCHERS = re.compile(
    r"\b(torchrun|torch\.distributed|deepspeed|accelerate launch|mpi(run|exec))\b"
)


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    #: Steps per second without a profiler, if that was timed.
    unprofiled: float | None = None

    @property
    def has_ranks(self) -> bool:
        """As far as can be told before it runs."""
        if own_rank() is not None or _LAUNCHERS.search(" ".join(self.command)):
            return True
        scripts = [word for word in self.command if word.endswith(".py") and os.path.isfile(word)]
        with suppress(OSError):
            return any(b"gloo" in Path(script).read_bytes() for script in scripts[:1])
        return False


def find_python(given: str | None) -> str:
    """The program's Python, which need not be nsysan's. Links stay: they tell venvs apart."""
    for name in [os.path.expanduser(given)] if given else ["python", "python3"]:
        if found := shutil.which(name):
            return found
    if given:
        raise NsysanError(f"--python names {given}, which is not a program.")
    raise NsysanError("There is no python on PATH. Name the program's Python with --python.")


def programs(scripts: list[Path], rest: list[str], python: str | None) -> list[Program]:
    """`rest` is what followed `--`: the scripts' arguments or, without scripts, a command."""
    if scripts:
        for script in scripts:
            _check(script)
        interpreter = find_python(python)
        return [
            Program(_name(script.stem), [interpreter, _operand(script), *rest])
            for script in scripts
        ]
    if not rest:
        raise NsysanError(
            "Nothing to run. Use `nsysan profile train.py` or `nsysan profile -- COMMAND`."
        )
    if python:
        raise NsysanError("--python runs a script. After `--`, the command names its own Python.")
    if shutil.which(rest[0]) is None:
        hint = f" For a script, use `nsysan profile {rest[0]}`." if rest[0].endswith(".py") else ""
        raise NsysanError(f"Cannot run {rest[0]}: there is no such program.{hint}")
    return [Program(_name(_subject(rest)), rest)]


def _check(script: Path) -> None:
    if not script.is_file() or script.suffix != ".py":
        problem = "is not a .py file" if script.exists() else "does not exist"
        raise NsysanError(
            f"{script} {problem}. A script's arguments, or a whole command, go after `--`."
        )


def _operand(script: Path) -> str:
    return f"./{script}" if str(script).startswith("-") else str(script)


def _subject(command: list[str]) -> str:
    for word, following in zip(command, [*command[1:], ""], strict=True):
        if re.fullmatch(r"\S+\.py", word):
            return Path(word).stem
        if word == "-m" and following and following != "torch.distributed.run":
            return following
    return Path(command[0]).stem


def _name(stem: str) -> str:
    """Started once per rank, each copy of nsysan names its files after its rank."""
    name = re.sub(r"[/\x00-\x1f\x7f]", "_", stem).lstrip(".-")[:100] or "trace"
    return name if (rank := own_rank()) is None else f"{name}-rank{rank}"


def own_rank() -> str | None:
    for rank, size in _RANK_VARIABLES:
        if os.environ.get(rank, "").isdecimal() and os.environ.get(size, "1") != "1":
            return os.environ[rank]
    return None
