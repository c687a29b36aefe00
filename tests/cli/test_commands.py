import csv
import io
import json
import subprocess
import sys

import pytest

COMMANDS = [
    ("gaps", (), "munmap"),
    ("overlap", (), "pageable"),
    ("steps", (), "Batch 11"),
    ("diagnose", (), "pin_memory=True"),
    ("predict", ("--fix", "pinned_async_copy"), "Assumptions"),
]
EACH = pytest.mark.parametrize(("command", "flags", "says"), COMMANDS)


@EACH
def test_the_terminal_states_the_window_within_100_columns(command, flags, says, recorded, cli):
    code, out, _ = cli(command, recorded("workers"), *flags)
    assert code == 0
    assert says in out
    assert "Window: the steps" in out
    assert all(len(line) <= 100 for line in out.splitlines() if not line.startswith("Next:"))


@EACH
def test_json_and_csv_are_alone_on_stdout(command, flags, says, recorded, cli):
    result = json.loads(cli(command, recorded("workers"), *flags, "--json").out)
    assert (result["schema"], result["window"]["kind"]) == (1, "steps")
    header, *rows = csv.reader(io.StringIO(cli(command, recorded("workers"), *flags, "--csv").out))
    assert rows
    assert all(len(row) == len(header) for row in rows)


def test_warnings_go_to_stderr(recorded, cli):
    _, out, err = cli("diagnose", recorded("workers"))
    assert "warning:" in err
    assert "warning:" not in out


def test_markdown_holds_the_verdict_the_fix_and_the_warnings(recorded, cli):
    out = cli("diagnose", recorded("workers"), "--markdown").out
    assert out.startswith("### nsysan: blocking_h2d_copy")
    assert "```python\nloader = DataLoader" in out
    assert "> **Warning:**" in out


def test_a_failed_gate_still_prints_its_markdown(recorded, cli):
    done = cli("compare", recorded("clean"), recorded("item"), "--max-slowdown", 3, "--markdown")
    assert done.code == 1
    assert done.out.startswith("### nsysan: gate fail")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["gaps", "--json", "--csv"], "one format"),
        (["gaps", "--gpu", "7"], "no work on GPU 7"),
        (["predict", "--fix", "magic"], "There is no fix 'magic'"),
        (["predict"], "Say what to change"),
    ],
)
def test_bad_usage_is_exit_2_with_the_next_step(arguments, said, recorded, cli):
    code, out, err = cli(*arguments, recorded("workers"))
    assert (code, out) == (2, "")
    assert said in err


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "nsysan", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "pandas", "plotly", "sqlalchemy", "torch"}
