from collections import OrderedDict, UserDict, defaultdict, namedtuple
from collections.abc import Mapping
from types import MappingProxyType

import pytest

torch = pytest.importorskip("torch")

from nsysan.torch import CudaPrefetcher  # noqa: E402
from nsysan.torch._lookahead import one_ahead  # noqa: E402

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
holds_values = pytest.mark.parametrize("device", ["cpu", CUDA])
# A move to "meta" can be seen without a GPU.
moves = pytest.mark.parametrize("device", ["meta", CUDA])

Pair = namedtuple("Pair", "image label")


class Fields(Mapping):
    """A mapping that cannot be built from a dict."""

    def __init__(self, **fields):
        self._fields = fields

    def __getitem__(self, key):
        return self._fields[key]

    def __iter__(self):
        return iter(self._fields)

    def __len__(self):
        return len(self._fields)


def numbered(count):
    return [torch.tensor(number) for number in range(count)]


def failing_after(items):
    yield from items
    raise OSError("bad sample")


@moves
def test_nested_tensors_move_and_the_rest_stays(device):
    t = torch.ones(2)
    batch = {"pair": Pair(t, [t, "name"]), "rest": (None, 7, b"raw", {"deep": t})}
    (moved,) = CudaPrefetcher([batch], device)
    pair, rest = moved["pair"], moved["rest"]
    assert (type(pair), type(pair.label), type(rest)) == (Pair, list, tuple)
    assert {x.device.type for x in (pair.image, pair.label[0], rest[3]["deep"])} == {device}
    assert (pair.label[1], *rest[:3]) == ("name", None, 7, b"raw")


@moves
@pytest.mark.parametrize("kind", [dict, OrderedDict, UserDict, MappingProxyType])
def test_a_mapping_keeps_its_type_and_the_original_its_tensors(device, kind):
    batch = kind({"x": torch.ones(2)})
    (moved,) = CudaPrefetcher([batch], device)
    assert (type(moved), moved["x"].device.type, batch["x"].device.type) == (kind, device, "cpu")


def test_a_default_factory_survives():
    (moved,) = CudaPrefetcher([defaultdict(list, x=torch.ones(2))], "meta")
    assert moved["x"].is_meta
    assert moved["missing"] == []


def test_a_mapping_that_cannot_be_rebuilt_becomes_a_dict():
    (moved,) = CudaPrefetcher([Fields(x=torch.ones(2))], "meta")
    assert type(moved) is dict
    assert moved["x"].is_meta


@moves
def test_a_packed_sequence_keeps_its_sizes_on_the_cpu(device):
    batch = torch.nn.utils.rnn.pack_sequence([torch.ones(1), torch.ones(2)], enforce_sorted=False)
    (moved,) = CudaPrefetcher([batch], device)
    assert [tensor.device.type for tensor in moved] == [device, "cpu", device, device]


def test_on_the_cpu_tensors_pass_through_and_nothing_is_read_ahead():
    first, second = numbered(2)
    source = iter([first, second])
    assert next(iter(CudaPrefetcher(source, "cpu"))) is first
    assert next(source) is second


@holds_values
@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_every_epoch_has_every_batch_once(device, count):
    prefetcher = CudaPrefetcher(numbered(count), device)
    assert len(prefetcher) == count
    for _ in range(2):
        assert [batch.item() for batch in prefetcher] == list(range(count))


@holds_values
def test_an_abandoned_epoch_leaves_nothing_behind(device):
    prefetcher = CudaPrefetcher(numbered(3), device)
    next(iter(prefetcher))
    assert [batch.item() for batch in prefetcher] == [0, 1, 2]


@holds_values
@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_loader_error_comes_after_the_batches_before_it(device, count):
    batches = iter(CudaPrefetcher(failing_after(numbered(count)), device))
    assert [next(batches).item() for _ in range(count)] == list(range(count))
    with pytest.raises(OSError, match="bad sample"):
        next(batches)


def test_a_loader_without_a_length_can_still_be_listed():
    prefetcher = CudaPrefetcher(iter(numbered(2)), "cpu")
    with pytest.raises(TypeError, match="has no len"):
        len(prefetcher)
    assert len(list(prefetcher)) == 2


@pytest.mark.parametrize("count", [0, 1, 4])
def test_lookahead_drops_nothing(count):
    assert list(one_ahead(iter(range(count)))) == list(range(count))


def test_lookahead_is_exactly_one_item():
    source = iter(range(5))
    assert next(one_ahead(source)) == 0
    assert next(source) == 2


@pytest.mark.parametrize("count", [0, 1, 3])
def test_lookahead_holds_an_error_back(count):
    items = one_ahead(failing_after(range(count)))
    assert [next(items) for _ in range(count)] == list(range(count))
    with pytest.raises(OSError, match="bad sample"):
        next(items)
