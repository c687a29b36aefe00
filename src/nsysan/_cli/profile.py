import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from nsysan._base.errors import NsysanError
from nsysan._cli import flags, report
from nsysan._cli.running import RunningCommand, given_programs, shown

_TORCH_COSTS = (
    "PyTorch Profiler slows each operator, so the host looks slower than it is. nsys costs less, "
    "and adds the Python lines and system calls behind host time."
)


@click.command(cls=RunningCommand)
@click.argument("scripts", metavar="SCRIPT.py...", type=Path, nargs=-1)
@flags.count("--warmup", type=click.IntRange(0), help="Steps to skip.  [default: 10]")
@flags.count("--steps", help="Steps to capture.  [default: 20, or as many more as it takes]")
@flags.switch("--stop-after-capture", help="End the job once the trace is safe.")
@flags.switch("--calibrate", help="First time the job without a profiler.")
@flags.switch("--keep-report", help="Keep the .nsys-rep even if it holds a secret.")
@flags.switch("--whole", help="Record the program from start to end.")
@flags.switch("--no-hook", help="Mark nothing; the program calls cudaProfilerStart.")
@flags.count("--repeat", help="Record N runs into NAME/, for `nsysan compare`.")
@click.option(
    "--profiler",
    type=click.Choice(["nsys", "torch"]),
    default="nsys",
    help="torch is PyTorch Profiler, for a machine without nsys.",
)
@click.option("--nsys-arg", "nsys_args", multiple=True, metavar="--NAME=VALUE", help="For nsys.")
@flags.open_browser
@flags.running
def profile(
    scripts: tuple[Path, ...], output: Path, repeat: int | None, open_browser: bool, **given: Any
) -> None:
    """Record an unedited program, then diagnose it and write a report. Several are compared."""
    todo = given_programs(scripts, given.pop("python"))

    from nsysan._analysis.frameworks.registry import PACKAGES
    from nsysan._capture.launch import Permissions
    from nsysan._capture.names import RECORDING, Outputs
    from nsysan._capture.options import RecordOptions
    from nsysan._capture.recorder import Recorder
    from nsysan._formats.nsys.cleaning import export_report
    from nsysan._render.console import say

    waived = Permissions(given.pop("allow_network"), given.pop("no_isolation"))
    force, nsys, hook = given.pop("force"), given.pop("nsys"), not given.pop("no_hook")
    options = RecordOptions(hook=hook, libraries=PACKAGES, **given)
    if waived != Permissions() and not options.calibrate:
        raise NsysanError("--allow-network and --no-isolation are for the run of --calibrate.")
    found = _find_nsys(nsys) if options.profiler == "nsys" else None
    outputs = Outputs(output, RECORDING, force=force)
    for name in {*(program.name for program in todo), "comparison"}:
        outputs.expect(name)
    recorder = Recorder(found, options, outputs, export_report, say, _preload)
    if options.calibrate:
        from nsysan._tune.calibration import time_unprofiled

        todo = [replace(p, unprofiled=time_unprofiled(p, options, waived, say)) for p in todo]
    pages: list[Path] = []

    def finish(traces: list[Path], stem: Path) -> None:
        if found is None and not pages:
            say(_TORCH_COSTS)
        page = outputs.free(stem, ".html")
        try:
            report.conclude(traces, page, open_browser=open_browser)
        except NsysanError as error:
            kept = ", ".join(map(str, traces))
            raise NsysanError(f"{error}\nThe recording is kept: {kept}") from error
        outputs.wrote(page)
        pages.append(page)

    def conclude_early(trace: Path, stem: Path, ending: bool) -> None:
        # In a file or a pipe, a verdict would break into the job's own output.
        if ending or sys.stdout.isatty():
            finish([trace], stem)
            sys.stdout.flush()

    if len(todo) == 1 and not repeat:
        recorder.on_early_trace = conclude_early
    stems = [outputs.repeats(p.name) if repeat else output / p.name for p in todo]
    # Taking turns spreads a drift in the machine's speed over all the scripts.
    for number in range(1, (repeat or 1) + 1):
        for at, program in enumerate(todo):
            say(f"Recording {shown(program)}" + (f" (run {number} of {repeat})" if repeat else ""))
            if repeat:
                recorder.run(program, stems[at] / f"run-{number}")
                outputs.give_up_repeats(stems[at])
            else:
                stems[at] = recorder.run(program, stems[at])
    if len(todo) > 1:
        finish(stems if repeat else recorder.traces, stems[0].with_name("comparison"))
    elif not (pages and outputs.has(pages[0])):
        finish(recorder.traces, stems[0])
    elif not options.stop_after_capture:
        say(f"The job has ended. The verdict is above, and in {pages[0]}")


def _preload() -> None:
    """Else these imports would stand between the last step and the verdict."""
    import nsysan._formats.nsys.reader
    import nsysan._session.report  # noqa: F401


def _find_nsys(given: str | None) -> Path:
    from nsysan._capture.locate import find_nsys

    try:
        return find_nsys(given)
    except NsysanError as error:
        raise NsysanError(f"{error}\nOr record with PyTorch Profiler: --profiler torch") from error
