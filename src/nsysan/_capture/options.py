"""What to record, with which profiler, and the nsys command line that does it."""

import re
from dataclasses import dataclass
from pathlib import Path

from nsysan._base.errors import NsysanError
from nsysan._capture.hook.marks import DOMAIN, TRIGGER
from nsysan._capture.hook.ranges import RANGES

_SHORT = {"-t": "--trace", "-s": "--sample", "-o": "--output", "-f": "--force-overwrite"}
_SHORT |= {"-c": "--capture-range", "-p": "--nvtx-capture", "-d": "--duration", "-y": "--delay"}
_RESERVED = (
    "--output",
    "--force-overwrite",
    "--capture-range",
    "--capture-range-end",
    "--nvtx-capture",
    "--duration",
    "--delay",
)
_OF_DESCENDANTS = ("--sample", "--cpuctxsw", "--run-as")


@dataclass(frozen=True)
class RecordOptions:
    hook: bool = True
    whole: bool = False
    warmup: int | None = None
    steps: int | None = None
    stop_after_capture: bool = False
    nsys_args: tuple[str, ...] = ()
    profiler: str = "nsys"
    calibrate: bool = False
    keep_report: bool = False
    #: Packages that are never the user's own code.
    libraries: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        counted = self.warmup is not None or self.steps is not None or self.stop_after_capture
        if (counted or self.calibrate) and (self.whole or not self.hook):
            raise NsysanError(
                "--warmup, --steps, --stop-after-capture and --calibrate need the hook to choose "
                "the steps: they do not go with --whole or --no-hook."
            )
        if self.profiler != "nsys" and (self.whole or not self.hook or self.nsys_args):
            raise NsysanError("--whole, --no-hook and --nsys-arg need --profiler nsys.")
        for argument in self.nsys_args:
            if not argument.startswith("-"):
                raise NsysanError(f"--nsys-arg takes one whole option, as --name=value: {argument}")
            if _name(argument) in _RESERVED:
                raise NsysanError(
                    f"nsysan decides {_name(argument)}. Use -o, --warmup, --steps or --whole, "
                    "or run nsys yourself and pass its report to `nsysan diagnose`."
                )

    @property
    def counts(self) -> tuple[int, int]:
        """The steps to skip, and the least to capture."""
        return 10 if self.warmup is None else self.warmup, self.steps or 20

    @property
    def samples(self) -> bool:
        """Whether the hook does. nsys's own switch, on or off, leaves the matter to nsys."""
        return self.profiler == "nsys" and "--python-sampling" not in map(_name, self.nsys_args)

    @property
    def follows_process_tree(self) -> bool:
        """Whether nsys was asked for something that it does only for its own descendants."""
        return any(
            _name(argument) in _OF_DESCENDANTS and not argument.endswith("none")
            for argument in self.nsys_args
        )


def profile_arguments(
    options: RecordOptions, output: Path, offered: frozenset[str], has_ranks: bool
) -> list[str]:
    """`offered`: the flags that this nsys has."""
    flags = {
        "--trace": "cuda,nvtx,osrt",
        "--sample": "none",
        "--cpuctxsw": "none",
        "--wait": "primary",  # The default waits for ever for a child left behind.
    }
    if "--discard-environment" in offered:
        flags["--discard-environment"] = "true"
    # Names in stacks take longer than all else. They tell a wait for another rank, and code's cost.
    named = has_ranks or options.follows_process_tree or "backtrace" in str(options.nsys_args)
    if "--resolve-symbols" in offered and not named:
        flags["--resolve-symbols"] = "false"
    if options.hook and not options.whole:
        flags["--capture-range"] = "nvtx"
        flags["--nvtx-capture"] = f"{TRIGGER}@{DOMAIN}"
        flags["--capture-range-end"] = f"repeat:{RANGES}"
    elif not options.whole:
        flags["--capture-range"] = "cudaProfilerApi"
        flags["--capture-range-end"] = "stop"  # The default kills the program.
    given = {_name(argument) for argument in options.nsys_args}
    own = [f"{name}={value}" for name, value in flags.items() if name not in given]
    return ["profile", *own, *options.nsys_args, "-o", str(output).replace("%", "%%")]


def _name(argument: str) -> str:
    name = re.split("[= ]", argument)[0]
    return name if name.startswith("--") else _SHORT.get(name[:2], name)
