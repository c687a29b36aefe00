import json

import pandas as pd
import pytest

import nsysan


@pytest.mark.parametrize("command", ["gaps", "overlap", "steps", "diagnose"])
def test_a_method_gives_what_its_command_prints(command, recorded, cli):
    result = getattr(nsysan.open(recorded("workers")), command)()
    assert result.to_dict() == json.loads(cli(command, recorded("workers"), "--json").out)
    assert isinstance(result.table, pd.DataFrame)
    assert len(result.table)
    assert "<table" in result._repr_html_()


def test_a_methods_options_override_those_of_open(recorded):
    trace = nsysan.open(recorded("workers"), window="gpu")
    assert (trace.gaps().window.kind, trace.gaps(window="steps").window.kind) == ("gpu", "steps")


def test_ranges_hold_the_gpu_time_launched_inside_them(recorded):
    trace = nsysan.open(recorded("workers"))
    gpu_ns = {each.name: each.gpu_ns for each in trace.ranges().ranges}
    kernels = sum(kernel.total_ns for kernel in trace.kernels().kernels)
    assert gpu_ns["Compute"] == pytest.approx(kernels, rel=0.01)  # backward's included
    assert gpu_ns["get batch"] == 0


def test_a_bad_file_fails_at_open(tmp_path):
    with pytest.raises(nsysan.NsysanError):
        nsysan.open(tmp_path / "missing.sqlite")
