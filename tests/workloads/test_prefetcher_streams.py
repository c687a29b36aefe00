"""Each race is forced by stalling one stream, then run again without its guard to show it bites."""

import pytest

torch = pytest.importorskip("torch")

from nsysan.torch import CudaPrefetcher  # noqa: E402

pytestmark = pytest.mark.gpu
guarded_or_not = pytest.mark.parametrize("guarded", [True, False])


def stall(stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1_000_000_000)  # clock cycles


def read(prefetcher):
    return [batch * 1 for batch in prefetcher]


def intact(results, batches):
    torch.cuda.synchronize()
    return torch.equal(torch.stack(results).cpu(), torch.stack(batches))


@pytest.fixture
def batches():
    return [torch.zeros(1024).pin_memory() for _ in range(8)]


@pytest.fixture(params=["default stream", "own stream"])
def consumer(request):
    stream = torch.cuda.Stream() if request.param == "own stream" else torch.cuda.default_stream()
    with torch.cuda.stream(stream):
        yield stream


@pytest.fixture
def prefetcher(batches, consumer):
    """After one epoch of zeros: loading a kernel or allocating could synchronise by accident."""
    prefetcher = CudaPrefetcher(batches)
    torch.cuda._sleep(1)
    read(prefetcher)
    torch.cuda.synchronize()
    for batch in batches:
        batch.normal_()
    return prefetcher


@guarded_or_not
def test_a_batch_is_not_read_before_its_copy_ends(prefetcher, batches, guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(torch.cuda.Stream, "wait_event", lambda *_: None)
    stall(prefetcher._stream)
    assert intact(read(prefetcher), batches) == guarded


@guarded_or_not
def test_a_batch_is_not_overwritten_before_it_is_read(
    prefetcher, batches, consumer, guarded, monkeypatch
):
    if not guarded:
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    stall(consumer)
    assert intact(read(prefetcher), batches) == guarded


def test_copies_do_not_wait_for_compute(prefetcher, batches, consumer):
    stall(consumer)
    first = next(iter(prefetcher))
    with torch.cuda.stream(prefetcher._stream):
        copied = first.cpu()
    assert not consumer.query()
    assert torch.equal(copied, batches[0])
    consumer.synchronize()
