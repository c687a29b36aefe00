"""Tune programs, and time each patch beside an expert's edit. Needs a GPU and git.

    python benchmarks/tune/experts/run.py OUT [--cases FILE...] [--only NAME...]
        [--alone] [--no-compiler] [--turns N]

All run at once, and take turns on the GPU. With `--alone` one follows the other, as users run
tune, and so with standbys. A program with a `seed` also trains with its patch, and without it
from three seeds. `--turns 0` stops after the search.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from statistics import fmean, median

import psutil
from turns import turn

from nsysan._analysis.fixes.registry import PERMITS, TUNABLE

HERE = Path(__file__).resolve().parent
TRAINED, LAST, SEEDS = 500, 100, 3
NO_COMPILER = [each for each in PERMITS if not TUNABLE[each].slow_start]


class Case:
    def __init__(self, name: str, spec: dict, home: Path, work: Path, out: Path) -> None:
        self.name, self.spec, self.work, self.out = name, spec, work, out
        self.source, self.found = home / spec["folder"], {}

    def copy(self, kind: str, edits: dict | None = None) -> Path:
        root = shutil.copytree(self.source, self.work / f"{self.name}-{kind}", symlinks=True)
        for file, pairs in (edits or {}).items():
            text = (root / file).read_text()
            for old, new in pairs:
                assert old in text, f"{file} lacks {old!r}"
                text = text.replace(old, new, 1)
            (root / file).write_text(text)
        return root

    def command(self, more: list[str]) -> list[str]:
        return [sys.executable, *shlex.split(self.spec["command"])[1:], *more]

    def options(self, root: Path, kind: str, **more: str) -> dict:
        """Each compiles into a cache of its own."""
        path = [str(root), str(HERE), os.environ.get("PYTHONPATH", "")]
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(self.work / f"{self.name}-{kind}.cache")}
        environment = os.environ | cache | {"PYTHONPATH": os.pathsep.join(path)} | more
        log = (self.out / f"{self.name}.{kind}.log").open("a")
        return {"cwd": root / self.spec.get("cwd", "."), "env": environment, "stderr": log}

    def note(self, **found: object) -> None:
        self.found |= found
        (self.out / f"{self.name}.json").write_text(json.dumps(self.found, indent=1))

    def tune(self, permits: list[str], *, alone: bool) -> None:
        root, allow = self.copy("tune"), self.spec.get("allow", [f"--allow={p}" for p in permits])
        nsysan = ["-m", "nsysan"] if alone else [HERE / "turns.py", self.work]
        command, began = [sys.executable, *nsysan, "tune", *allow, "--yes", "--json"], time.time()
        said = subprocess.check_output(
            [*command, "--", *self.command([])], **self.options(root, "tune")
        )
        tuned = json.loads(said)  # Its own figure leaves out its waits for a turn, and its report.
        self.note(tune=tuned, seconds=time.time() - began if alone else tuned["seconds"])

    def patched(self, kind: str) -> tuple[Path, list[str]]:
        root, tuned = self.copy(kind), self.found["tune"]
        if tuned["diff"]:
            inside = root / self.spec.get("cwd", ".")
            subprocess.run(["git", "apply"], input=tuned["diff"].encode(), cwd=inside, check=True)
        return root, tuned["arguments"]

    @contextmanager
    def clocked(self, kind: str, root: Path, more: list[str], **settings: int) -> Iterator["Job"]:
        clock = self.spec["clock"]
        text = (file := root / clock["file"]).read_text()
        if "tick" in clock:
            line = rf'\1__import__("clock").tick({clock.get("loss", "")})\n\g<0>'
            text, count = re.subn(rf"^([ \t]*){clock['tick']}", line, text, count=1, flags=re.M)
            assert count, f"{file} has no line for the clock"
        else:
            text = f'__import__("clock").tick_on_updates()\n{text}'
        file.write_text(text)
        (folder := root / ".clock").mkdir()
        given = json.dumps(clock | settings | {"folder": str(folder)})
        options = self.options(root, kind, CLOCK=given)
        process = psutil.Popen(self.command(more), stdout=options["stderr"], **options)
        try:
            yield Job(process, folder)
        finally:
            for each in Job(process, folder).family():
                with suppress(psutil.Error):
                    each.kill()

    def losses(self, seed: int | None) -> None:
        """With the patch, if no seed is given."""
        file, old, new = self.spec["seed"]
        if seed is None:
            root, more = self.patched(kind := "trained")
        else:
            edit = {file: [[old, new.format(seed) if seed else old]]}
            root, more = self.copy(kind := f"seed{seed}", edit), []
        with self.clocked("patched" if seed is None else kind, root, more, losses=TRAINED) as job:
            self.note(**{kind: job.wait("losses")})

    def race(self, turns: int, **jobs: "Job") -> None:
        rates = {kind: [] for kind in jobs}
        for job in jobs.values():
            job.wait("ready.0")
        with turn(self.work), others_stopped(self.work, list(jobs.values())):
            for number in range(turns):
                for kind, job in list(jobs.items())[:: -1 if number % 2 else 1]:
                    (job.folder / f"go.{number}").touch()
                    rates[kind].append(job.wait(f"rate.{number}"))
                    job.wait(f"ready.{number + 1}")
        self.note(**rates)

    def expert(self) -> AbstractContextManager["Job"]:
        root, flags = self.copy("expert", self.spec.get("expert")), self.spec.get("flags", "")
        return self.clocked("expert", root, shlex.split(flags))

    def compare(self, turns: int) -> None:
        with self.clocked("patched", *self.patched("patched")) as ours, self.expert() as theirs:
            self.race(turns, patched=ours, expert=theirs)
        for seed in [None, *range(SEEDS)] if "seed" in self.spec else []:
            self.losses(seed)

    def row(self) -> str:
        found, tuned = self.found, self.found["tune"]
        rates = [each["steps_per_s"] for each in tuned["rungs"] if each["kept"]]
        before, after = rates[0], rates[-1]
        text = (
            f"{self.name}: {before:.3g} steps/s as it is, {after / before:.2f}x by tune's clock; "
            f"{found['seconds']:.0f} s, {tuned['runs']} runs"
        )
        if "expert" in found:
            ours, theirs = median(found["patched"]), median(found["expert"])
            text += (
                f"; ticks/s {ours:.4g} patched, {theirs:.4g} by the expert ({ours / theirs:.0%})"
            )
        kinds = [each for each in found if each == "trained" or each.startswith("seed")]
        return text + "".join(f"; {each} {fmean(found[each][-LAST:]):.5g}" for each in kinds)


class Job:
    def __init__(self, process: psutil.Popen, folder: Path) -> None:
        self.process, self.folder = process, folder

    def family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def wait(self, name: str) -> object:
        while not (file := self.folder / name).exists():
            if self.process.poll() is not None and not file.exists():
                raise RuntimeError(f"{self.folder.parent.name} ended before {name}")
            time.sleep(0.01)
        return json.loads(file.read_text())


@contextmanager
def others_stopped(work: Path, jobs: list[Job]) -> Iterator[None]:
    spared, began = {each for job in jobs for each in job.family()}, time.monotonic()
    others = [each for each in psutil.Process().children(recursive=True) if each not in spared]
    for each in others:
        with suppress(psutil.Error):
            each.suspend()
    try:
        yield
    finally:
        with (work / "stopped").open("a") as file:
            print(time.monotonic() - began, file=file)
        for each in others:
            with suppress(psutil.Error):
                each.resume()


def load(files: list[Path], work: Path, out: Path) -> dict[str, Case]:
    out.mkdir(parents=True, exist_ok=True)
    (work / "stopped").touch()
    return {
        name: Case(name, spec, file.resolve().parent, work, out.resolve())
        for file in files
        for name, spec in tomllib.loads(file.read_text()).items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--cases", type=Path, nargs="+", default=[HERE / "cases.toml"])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--no-compiler", action="store_true")
    flags = parser.parse_args()

    def run(case: Case) -> bool:
        try:
            case.tune(NO_COMPILER if flags.no_compiler else ["all"], alone=flags.alone)
            if flags.turns:
                case.compare(flags.turns)
            print(case.row(), flush=True)
        except Exception:
            traceback.print_exc()
            return False
        return True

    with tempfile.TemporaryDirectory() as work:
        cases = load(flags.cases, Path(work), flags.out)
        with ThreadPoolExecutor(1 if flags.alone else len(cases)) as pool:
            ran = list(pool.map(run, (cases[name] for name in flags.only or cases)))
    raise SystemExit(not all(ran))


if __name__ == "__main__":
    main()
