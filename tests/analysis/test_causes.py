import pytest
from analysis.loop import MS

AUTOGRAD = 2


def ms(*times):
    return tuple(round(time * MS) for time in times)


def gap_of(trace, **view):
    return trace.open().gaps(window="gpu", **view).devices[0].gaps[0]


@pytest.fixture
def stalled(trace):
    """The GPU waits from 10 ms to 30 ms for the main thread's next launch."""
    trace.os_traced().kernel(*ms(1, 10), launch=ms(0.9, 0.95))
    return trace.kernel(*ms(30, 40), launch=ms(29.99, 30))


def test_copy_between_kernels_is_exposed_not_idle(trace):
    # kernel ██████      ██████
    # copy         ░░░░░░
    budget = trace.kernel(0, 10).h2d(10, 20).kernel(20, 30).open().gaps().devices[0]
    assert (budget.compute_ns, budget.copy_ns, budget.idle_ns) == (20, 10, 0)


def test_a_gap_names_its_range_and_call(stalled):
    gap = gap_of(stalled.range("copy batch", *ms(9, 29)).os("munmap", *ms(11, 28)))
    assert (gap.cause, gap.call, gap.range) == ("memory_unmap", "munmap", "copy batch")


def test_a_thread_that_launches_nothing_is_never_blamed(stalled):
    gap = gap_of(stalled.os("poll", *ms(0, 40), thread=5))
    assert (gap.cause, gap.call) == ("host_compute", None)


def test_an_operation_already_queued_is_not_the_hosts_fault(trace):
    trace.kernel(*ms(1, 10), launch=ms(0.9, 0.95)).kernel(*ms(30, 40), launch=ms(2, 2.01))
    assert gap_of(trace.os("nanosleep", *ms(3, 39))).cause == "device_gap"


def test_an_os_call_inside_a_cuda_call_is_cudas(stalled):
    gap = gap_of(stalled.call("cudaMalloc_v3020", *ms(11, 29)).os("ioctl", *ms(12, 28)))
    assert (gap.cause, gap.call) == ("cuda_alloc", "cudaMalloc")


def test_the_trigger_is_the_call_that_drained_the_queue(stalled):
    gap = gap_of(stalled.call("cudaStreamSynchronize_v3020", *ms(2, 10.01)))
    assert (gap.cause, gap.trigger) == ("host_compute", "cudaStreamSynchronize")


def test_the_profilers_own_stall_is_not_the_programs(stalled):
    assert gap_of(stalled.overhead(*ms(11, 29))).cause == "profiler_overhead"


@pytest.mark.parametrize("name", ["get batch", "DataLoader", "data_loading", "next_batch"])
def test_common_range_names_are_input_and_keep_their_mechanism(stalled, name):
    gap = gap_of(stalled.range(name, *ms(10, 29)).os("sem_wait", *ms(11, 28)))
    assert (gap.cause, gap.mechanism, gap.inferred) == ("input_pipeline", "host_wait", False)


def test_input_name_makes_any_range_input(stalled):
    stalled.range("decode", *ms(10, 29))
    assert gap_of(stalled).cause == "host_compute"
    assert gap_of(stalled, input_name="^dec").cause == "input_pipeline"


def test_while_autograd_waits_for_work_the_main_thread_is_read(trace):
    # main      ▌ sleep──────────── backward()
    # autograd  waits────────────── ▌
    trace.thread_name(AUTOGRAD, "pt_autograd_0").kernel(*ms(1, 10), launch=ms(0.9, 0.95))
    trace.kernel(*ms(0.5, 0.6), launch=ms(0.1, 0.11))
    trace.os("nanosleep", *ms(2, 29)).os("pthread_cond_wait", *ms(0, 29.5), thread=AUTOGRAD)
    gap = gap_of(trace.kernel(*ms(30, 40), launch=ms(29.99, 30), thread=AUTOGRAD))
    assert (gap.cause, gap.call) == ("host_sleep", "nanosleep")


def test_a_gap_without_its_launch_is_unknown(trace):
    result = trace.kernel(*ms(1, 10)).kernel(*ms(30, 40)).open().gaps()
    assert result.devices[0].causes["unknown"] == 20 * MS
    assert "unknown_launches" in {warning.id for warning in result.warnings}
