"""A packed trace is the same trace."""

from importlib import import_module

import pytest
from support import kineto
from support.timelines import contents, load, training

from nsysan._formats.folders import traces_in
from nsysan._formats.packing import PACKINGS

each_packing = pytest.mark.parametrize("packing", PACKINGS, ids=lambda packing: packing.program)


def pack(path, packing, folder):
    folder.mkdir(exist_ok=True)
    packed = folder / (path.name + packing.ending)
    packed.write_bytes(import_module(packing.module).compress(path.read_bytes()))
    return packed


@each_packing
@pytest.mark.parametrize("kind", ["export", "json"])
def test_as_a_file_and_in_a_folder(trace, tmp_path, packing, kind):
    text = kineto.document(*kineto.training())
    plain = kineto.write(tmp_path / "t.json", text) if kind == "json" else training(trace).write()
    packed = pack(plain, packing, tmp_path / "packed")
    expected = contents(load(plain))
    assert contents(load(packed)) == expected
    assert contents(load(packed.parent)) == expected  # from the cache
    assert list(packed.parent.iterdir()) == [packed]


@each_packing
def test_beside_its_original_it_counts_once(trace, packing):
    plain = training(trace).write()
    pack(plain, packing, plain.parent)
    assert traces_in(plain.parent) == [plain]


def test_export_unpacks_and_scrubs(cli, trace, tmp_path):
    plain = training(trace).write()
    packed = pack(plain, PACKINGS[0], tmp_path / "packed")
    assert cli("export", packed, "-o", tmp_path / "whole")[0] == 0
    assert (tmp_path / "whole").read_bytes() == plain.read_bytes()
    assert cli("export", "--scrub", packed, "-o", tmp_path / "clean")[0] == 0
    assert contents(load(tmp_path / "clean")) == contents(load(plain))
