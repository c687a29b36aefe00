"""Record models on a GPU with and without the settings that nsysan suggests for their kernels.

Writes the scrubbed traces and their truth.json. nsys must be on PATH.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from record import keep

JOB = Path(__file__).with_name("settings_job.py")
SETTINGS = {
    "t": "tf32",
    "m": "mixed_precision",
    "l": "channels_last",
    "a": "fused_attention",
    "o": "fused_optimizer",
    "c": "compile",
}
# The batch size, and the runs, by the letters of their settings.
RUNS = {
    "mlp": (8192, ["", "t", "tm", "tmo"]),
    "unet": (96, ["", "m", "l", "ml", "mlc"]),
    "vgg": (128, ["", "m", "l", "ml"]),
    "mobilenet": (256, ["", "m", "l", "ml"]),
    "convnext": (128, ["", "t", "tm", "tml"]),
    "regnet": (128, ["", "m", "ml"]),
    "resnet34": (384, ["", "m", "ml", "mlc"]),
    "efficientnet": (256, ["", "m", "l", "ml"]),
    "swin": (128, ["", "t", "tm"]),
    "opt": (16, ["", "t", "tm", "tma", "tmac"]),
    "bert": (48, ["", "a", "t", "ta", "tm", "tma", "tmac"]),
    "vit": (192, ["", "t", "tm", "tma"]),
    "llama": (12, ["", "t", "tm", "tma", "tmao", "tmaoc"]),
}
PROFILE = "-t cuda,nvtx,osrt -s none --cpuctxsw=none --resolve-symbols=false --wait=primary"
PROFILE += " -c cudaProfilerApi --capture-range-end=repeat"
PASSED_ON = ("PATH", "HOME", "PYTHONPATH", "LD_LIBRARY_PATH")  # a trace stores its environment
PATIENCE_S = 200


def spelled(letters: str) -> str:
    return "+".join(SETTINGS[letter] for letter in letters) or "none"


def named(model: str, letters: str) -> str:
    return f"{model}-{letters or 'plain'}"


def record(model: str, scratch: Path, output: Path) -> dict[str, Any]:
    batch, runs = RUNS[model]
    letters_of = {spelled(letters): letters for letters in runs}
    (own := scratch / model).mkdir()
    env = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    env |= {"TMPDIR": str(own), "OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "4"}
    command = ["timeout", "-k", "10", str(PATIENCE_S), "nsys", "profile", *PROFILE.split()]
    command += ["-o", own / "run", sys.executable, JOB, scratch, model, *letters_of]
    subprocess.run([*command, f"--batch={batch}"], env=env, cwd=own, stdout=subprocess.DEVNULL)
    (scratch / f"{model}.cold").unlink(missing_ok=True)
    log = scratch / f"{model}.jsonl"
    measured = list(map(json.loads, log.read_text().splitlines())) if log.exists() else []
    print(f"{model}: {len(measured)} of {len(runs)} runs", flush=True)
    (output / f"{model}.json").write_text(json.dumps(measured))  # should the exports be cut short

    def export(number: int, run: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        name = named(model, letters_of[run["run"]])
        (folder := own / name).mkdir()
        trace, report = folder / "trace.sqlite", own / f"run.{number}.nsys-rep"
        done = subprocess.run(["nsys", "export", "-q", "true", "-t", "sqlite", "-o", trace, report])
        file = None if done.returncode else keep(trace, output / f"{name}.sqlite.xz")
        return name, {"file": file, "what": run.pop("run"), **run}

    with ThreadPoolExecutor() as pool:
        return dict(pool.map(export, range(1, len(measured) + 1), measured))


def pairs(traces: dict[str, Any]) -> list[dict[str, Any]]:
    """Each single setting, and from the plain run to the last."""
    return [
        {
            "trace": named(model, before),
            "fixes": [SETTINGS[letter] for letter in after if letter not in before],
            "steps_per_s": traces[named(model, after)]["steps_per_s"],
            "tolerance": None,
        }
        for model, (_, runs) in RUNS.items()
        for before in runs
        for after in runs
        if set(before) < set(after)
        and (len(after) == len(before) + 1 or (before, after) == (runs[0], runs[-1]))
        and {named(model, before), named(model, after)} <= traces.keys()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--lock", type=Path, help="a file by which other work takes turns too")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(RUNS)) as pool:
        if options.lock:
            Path(scratch, "lock").symlink_to(options.lock.resolve())
        for model in options.only:
            Path(scratch, f"{model}.cold").touch()
        found = pool.map(lambda model: record(model, Path(scratch), options.output), options.only)
        traces = {name: trace for each in found for name, trace in each.items()}
    truth = {"traces": traces, "predictions": pairs(traces)}
    (options.output / "truth.json").write_text(json.dumps(truth, indent=1) + "\n")
    if missing := sum(len(RUNS[model][1]) for model in options.only) - len(traces):
        sys.exit(f"{missing} runs failed.")


if __name__ == "__main__":
    main()
