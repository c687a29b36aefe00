"""A program's own options, as each parser spells them. What tune would add is given to it again."""

import json
import subprocess
import sys

import msgspec
import pytest

from nsysan._analysis.fixes.registry import FIXES
from nsysan._analysis.fixes.routes import Flag
from nsysan._capture.hook.facts import Facts

HEAD = """\
import json, sys
from nsysan._capture.hook import boot, flags
sys.meta_path.insert(0, boot._Watcher(flags.patch, flags.PARSERS))
def main(workers, amp, pin, dtype):
    found = {"switches": [*flags.switches], "counts": [*flags.counts], "words": flags.words}
    print(json.dumps([found, workers, amp, pin, dtype]))
"""
PROGRAMS = {
    "argparse": """\
import argparse
p = argparse.ArgumentParser()
p.add_argument("-j", "--workers", type=int)
p.add_argument("--amp", action="store_true")
p.add_argument("--amp-dtype", default="float16")
p.add_argument("--pin_memory", type=lambda word: word == "True", default=False)
p.add_argument("--token", default="hf_Made9")
a = p.parse_args(sys.argv[1:])
main(a.workers, a.amp, a.pin_memory, a.amp_dtype)
""",
    "click": """\
import click
@click.command()
@click.option("--num-workers", default=0)
@click.option("--amp/--no-amp", default=False)
@click.option("--pin-mem", is_flag=True)
@click.option("--amp-dtype", type=click.Choice(["float16", "bfloat16"]), default="float16")
def run(num_workers, amp, pin_mem, amp_dtype):
    main(num_workers, amp, pin_mem, amp_dtype)
run()
""",
    "tyro": """\
import dataclasses, tyro
@dataclasses.dataclass(frozen=True)
class Data:
    num_workers: int = 0
    pin_memory: bool = False
@dataclasses.dataclass
class Settings:
    data: Data = Data()
    amp: bool = False
    amp_dtype: str = "float16"
a = tyro.cli(Settings)
main(a.data.num_workers, a.amp, a.data.pin_memory, a.amp_dtype)
""",
    "hydra": """\
import hydra
open("job.yaml", "w").write(
    "{data: {num_workers: 0, pin_memory: false}, amp: false, amp_dtype: float16, token: hf_Made9}"
)
@hydra.main(".", "job", None)
def run(a):
    main(a.data.num_workers, a.amp, a.data.pin_memory, a.amp_dtype)
run()
""",
}


def arguments(fix, facts):
    count = 6 if FIXES[fix].counted else None
    flags = (each for each in FIXES[fix].routes if isinstance(each, Flag))
    return next(filter(None, (each.arguments(facts, count) for each in flags)), [])


@pytest.mark.parametrize("parser", PROGRAMS)
def test_the_program_takes_what_is_added_to_its_command(parser, tmp_path):
    def run(*given):
        command = [sys.executable, "job.py", *given]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    (tmp_path / "job.py").write_text(HEAD + PROGRAMS[parser])
    found, *_ = run()
    assert "hf_Made9" not in str(found)
    fixes, facts = ("loader_workers", "pinned_async_copy", "mixed_precision"), Facts(**found)
    found, *settings = run(*(word for fix in fixes for word in arguments(fix, facts)))
    assert settings == [6, True, True, "bfloat16"]
    assert arguments("pinned_async_copy", msgspec.convert(found, Facts)) == []


@pytest.mark.parametrize(
    ("words", "given"),
    [
        ({"--dtype": ["float32"]}, ["--dtype", "bfloat16"]),
        ({"--mixed_precision": ["no", "fp16", "bf16", "None"]}, ["--mixed_precision", "bf16"]),
        ({"trainer.precision=": ["32"]}, ["trainer.precision=bf16-mixed"]),
        ({"--precision": ["default"]}, []),
    ],
)
def test_a_type_is_named_in_the_programs_own_style(words, given):
    assert arguments("mixed_precision", Facts(words=words)) == given


def test_a_compilers_mode_comes_with_its_switch():
    facts = Facts(switches=["--torchcompile"], words={"--torchcompile-mode": ["None"]})
    given = ["--torchcompile-mode", "reduce-overhead", "--torchcompile"]
    assert arguments("model_graphs", facts) == given
