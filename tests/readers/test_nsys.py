"""From an export's rows to the model."""

import json

import numpy as np
import pytest
from support.builder import BEFORE, PID, global_id
from support.timelines import contents, spans, training

from nsysan._formats import registry
from nsysan._formats.nsys import database
from nsysan._model.events import BEFORE_CAPTURE, NONE, Direction, Memory, OpKind, Role, Wait

pytestmark = pytest.mark.usefixtures("each_driver")

EPOCH = 1_798_169_990_358_024_773


def test_row_order_does_not_show(new_trace):
    plain = contents(training(new_trace()).events())
    assert all(contents(training(new_trace()).shuffle(n).events()) == plain for n in range(3))


def test_reading_in_parts_gives_the_same(new_trace, monkeypatch):
    whole = contents(training(new_trace(), steps=9).events())
    monkeypatch.setattr(database, "_TASK_ROWS", 5)
    monkeypatch.setattr(database, "_BATCH_ROWS", 2)
    assert contents(training(new_trace(), steps=9).events()) == whole


def test_row_ids_far_apart(trace):
    trace.kernel(0, 10).kernel(20, 30)
    trace.sql(f"UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET rowid = {2**62} WHERE start = 20")
    assert trace.events().ops.start.tolist() == [0, 20]


def test_added_indexes_change_nothing(new_trace):
    indexed = training(new_trace()).sql(
        "CREATE INDEX a ON NVTX_EVENTS(eventType); CREATE INDEX b ON NVTX_EVENTS(text); "
        "CREATE INDEX c ON CUPTI_ACTIVITY_KIND_KERNEL(gridX, gridY, gridZ); "
        "CREATE INDEX d ON CUPTI_ACTIVITY_KIND_KERNEL(end DESC)"
    )
    span = (0, 10**6)
    plain = registry.read(training(new_trace()).write(), span)
    assert contents(registry.read(indexed.write(), span)) == contents(plain)


@pytest.mark.parametrize(("shift", "declared"), [(EPOCH, True), (EPOCH, False), (5 * 10**9, True)])
def test_ts_normalize_and_ts_shift_are_undone(trace, shift, declared):
    trace.kernel(10, 20).range("tail", 15, 90).duration(100).session_start(EPOCH).shift(shift)
    if declared:
        trace.row("META_DATA_EXPORT", name="EXPORT_CONFIG_TIME_SHIFT", value=str(shift))
    events = trace.events()
    assert spans(events, events.ops) == [("kernel", 10, 20)]
    assert spans(events, events.ranges) == [("tail", 15, 90)]
    assert events.capture.epoch_ns == EPOCH


def test_correlation_ids_are_per_process(trace):
    trace.kernel(10, 20, correlation=5, launch=(1, 2))
    trace.kernel(30, 40, correlation=5, launch=(3, 4), pid=200)
    events = trace.events()
    assert events.calls.start[events.ops.call].tolist() == [1, 3]


def test_work_without_a_launch_is_kept(trace):
    trace.kernel(0, 1, launch=BEFORE).kernel(2, 3, launch=(0, 1)).kernel(4, 5)
    assert trace.kernel(6, 7, correlation=10**6).events().ops.call.tolist() == [
        BEFORE_CAPTURE,
        0,
        NONE,
        NONE,
    ]


def test_of_nested_calls_with_one_id_the_outer_launched(trace):
    trace.call("cuLaunchKernel", 2, 3, correlation=5).kernel(5, 9, correlation=5, launch=(1, 4))
    events = trace.events()
    assert spans(events, events.calls[events.ops.call]) == [("cudaLaunchKernel_v7000", 1, 4)]


def test_null_process_of_gpu_work_is_the_only_caller(trace):
    events = trace.kernel(5, 9, launch=(1, 2), globalPid=None).events()
    assert [p.pid for p in events.processes] == [PID]
    assert events.ops.call.tolist() == [0]


def test_machine_bits_of_an_id_do_not_matter(trace):
    trace.kernel(5, 9, launch=(1, 2)).sql(
        f"UPDATE CUPTI_ACTIVITY_KIND_RUNTIME SET globalTid = globalTid | {-(2**63)}"
    )
    assert trace.events().ops.call.tolist() == [0]


def test_open_ranges_end_with_the_capture(trace):
    clock = 278 * 10**9
    trace.kernel(0, 10).duration(100).range("null", 1, None).range("raw end", 2, clock)
    events = trace.range("raw both", clock, clock).events()
    assert spans(events, events.ranges) == [("null", 1, 100), ("raw end", 2, 100)]


def test_open_range_covers_the_gpu_work_where_the_capture_has_no_length(trace):
    events = trace.kernel(5, 50).range("open", 1, None).drop("ANALYSIS_DETAILS").events()
    assert spans(events, events.ranges) == [("open", 1, 50)]


def test_empty_inline_text_does_not_hide_a_registered_name(trace):
    trace.kernel(0, 9).range("step", 0, 9, registered=True)
    events = trace.sql("UPDATE NVTX_EVENTS SET text = ''").events()
    assert spans(events, events.ranges) == [("step", 0, 9)]


def test_inline_text_that_is_not_utf8(trace):
    trace.kernel(0, 9).range("a", 0, 9).sql("UPDATE NVTX_EVENTS SET text = x'61ff62'")
    assert "a\ufffdb" in trace.events().strings


def test_operator_ranges_lose_their_counters(trace):
    trace.kernel(0, 9).range("aten::mm, seq = 4, op_id = 9", 0, 1).range(
        "aten::mm, op_id = 1", 2, 3
    )
    trace.range("MmBackward0, seq = 4", 4, 5).range("forward, op_id = 3", 6, 7)
    events = trace.range("reduce", 8, 9, domain="NCCL").events()
    names = [name for name, _, _ in spans(events, events.ranges)]
    assert names == ["aten::mm", "aten::mm", "MmBackward0", "forward", "reduce"]
    assert (events.ranges.role == Role.USER).tolist() == [False, False, False, True, False]


def test_domain_ids_are_per_process(trace):
    trace.kernel(0, 9).range("gc", 0, 1, domain="nsysan.v1").range("gc", 2, 3, pid=200, domain="x")
    assert trace.events().ranges.role.tolist() == [Role.GC, Role.USER]


@pytest.mark.parametrize(
    ("kind", "source", "target", "direction", "memory"),
    [
        (1, 0, 2, Direction.HOST_TO_DEVICE, Memory.PAGEABLE),
        (1, 1, 2, Direction.HOST_TO_DEVICE, Memory.PINNED),
        (1, None, None, Direction.HOST_TO_DEVICE, Memory.UNKNOWN),
        (2, 2, 1, Direction.DEVICE_TO_HOST, Memory.PINNED),
        (3, 0, 3, Direction.HOST_TO_DEVICE, Memory.PAGEABLE),
        (8, 2, 2, Direction.DEVICE_TO_DEVICE, Memory.DEVICE),
        (99, 7, 7, Direction.UNKNOWN, Memory.UNKNOWN),
    ],
)
def test_kinds_of_copy(trace, kind, source, target, direction, memory):
    copies = trace.copy(0, 9, kind, source, target).events().copies
    assert (copies.direction[0], copies.memory[0]) == (direction, memory)


@pytest.mark.parametrize("older", [False, True])
def test_stream_waits_for_the_latest_recording_of_its_event(trace, older):
    trace.kernel(0, 1).kernel(0, 1, stream=8)
    trace.stream_wait(7, on=8, record=(1, 2), wait=(3, 4))
    trace.stream_wait(8, on=7, record=(5, 6), wait=(7, 8))
    trace.stream_wait(7, on=9, record=(9, 10), wait=(11, 12))  # stream 9 has no work
    if older:
        trace.drop("SYNCHRONIZATION", "eventSyncId").drop("CUDA_EVENT", "eventSyncId")
    events = trace.events()
    waits = events.stream_waits
    assert events.calls.start[waits.call].tolist() == [3, 7]
    assert events.calls.start[waits.record_call].tolist() == [1, 5]
    assert [events.streams[s].id for s in waits.record_stream] == [8, 7]


def test_stacks_tell_what_was_awaited(trace):
    trace.kernel(0, 9).os("futex", 0, 1, stack=["futex", "PyEval_RestoreThread"])
    trace.os("poll", 2, 3, stack=["poll", "c10d::Work::wait(std::chrono::milliseconds)"])
    trace.os("futex", 4, 5, stack=["futex", "torch::autograd::ReadyQueue::pop()"]).os("read", 6, 7)
    assert trace.events().os_calls.wait.tolist() == [Wait.GIL, Wait.PEER, Wait.AUTOGRAD, 0]


def test_the_gil_in_stacks_without_symbols(trace):
    calls = ["pthread_cond_timedwait", "pthread_cond_timedwait", "pthread_cond_wait"]
    for at, call in enumerate(calls):
        trace.os(call, at, at + 1, stack=["0x1", "0x2"])
    trace.kernel(0, 9).sql(
        "INSERT INTO StringIds VALUES (901, '/usr/bin/python3.12'), (902, '/python/libgomp.so'); "
        "UPDATE OSRT_CALLCHAINS SET module = 901 + (rowid = 4) WHERE stackDepth = 1"
    )
    assert trace.events().os_calls.wait.tolist() == [Wait.GIL, Wait.UNKNOWN, Wait.UNKNOWN]


def test_only_the_profilers_overhead_is_charged_to_it(trace):
    trace.kernel(0, 9).overhead(0, 1, type=3).overhead(2, 3, "x", type=7)
    trace.overhead(4, 5, "Lazy Function Loading").overhead(6, 7, "x", type=8)
    overheads = trace.events().overheads
    assert overheads.start.tolist() == [0, 2, 4]
    assert overheads.by_profiler.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("text", "ranged", "notices"),
    [
        ("Profiling started due to cudaProfilerStart API invoked in the application.", True, []),
        ("Starting the profiling session using NVTX trigger.", True, []),
        ("Not all CUDA events might have been collected.", False, []),
        ("CUPTI dropped 12 records", False, ["dropped_events"]),
        ("CUDA driver version (13.9) is not supported by this build", False, ["driver_too_new"]),
    ],
)
def test_diagnostics(trace, text, ranged, notices):
    capture = trace.kernel(0, 9).diagnostic(text).events().capture
    assert (capture.ranged, [notice.id for notice in capture.notices]) == (ranged, notices)


def test_unreferenced_strings_are_not_read(trace):
    trace.kernel(0, 9).os("read", 0, 1, stack=["read"])
    trace.sql("INSERT INTO StringIds VALUES (999, 'TOKEN=secret' || zeroblob(17000000))")
    assert trace.events().strings == ["kernel", "read"]


def test_display_adapters_do_not_hide_the_gpus_name(trace):
    for id_, name in enumerate(["AMD Radeon(TM) Graphics", "NVIDIA RTX 4090", "Microsoft Basic"]):
        trace.row("TARGET_INFO_GPU", id=id_, name=name, cuDevice=0)
    events = trace.kernel(0, 9).drop("TARGET_INFO_CUDA_DEVICE").events()
    assert [device.name for device in events.devices] == ["NVIDIA RTX 4090"]


def test_threads_without_events_are_left_out(trace):
    trace.kernel(5, 9, launch=(1, 2), thread=2).thread_name(2, "python").thread_name(3, "other")
    trace.row("ThreadNames", nameId=0, globalTid=global_id(7, 7)).thread_name(2, "pt_autograd_0")
    assert [(t.tid, t.name, t.autograd) for t in trace.events().threads] == [
        (2, "pt_autograd_0", True)
    ]


def test_event_that_ends_before_it_starts_is_reported(trace):
    events = trace.kernel(0, 10).kernel(30, 20).events()
    assert events.ops.end.tolist() == [10, 30]
    assert [notice.id for notice in events.capture.notices] == ["damaged_events"]


def test_recorded_waits_follow_their_recordings(recorded):
    events = registry.read(recorded("streams"))
    waits, calls = events.stream_waits, events.calls
    assert len(waits) > 0
    assert np.all(calls.start[waits.record_call] < calls.start[waits.call])
    assert all("StreamWaitEvent" in name for name, _, _ in spans(events, calls[waits.call]))


def test_a_wild_clock_value_on_the_host_costs_only_its_event(trace):
    trace.kernel(0, 10).os("poll", -EPOCH, 5).os("read", 1, 2).range("open", -EPOCH, 8)
    events = trace.overhead(3, EPOCH).events()
    assert (events.os_calls.end.tolist(), len(events.ranges), len(events.overheads)) == ([2], 0, 0)
    assert "left out (3)" in events.capture.notices[0].message


def test_a_kernel_with_only_a_short_name(trace):
    trace.kernel(0, 10, name="gemm").sql("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET demangledName=NULL")
    events = trace.events()
    assert events.strings[events.ops.name[0]] == "gemm"


def test_nccl_kernels_however_they_are_spelled(trace):
    talking = [
        "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "void ncclAllReduceRingLLKernel_sum_f32(ncclColl)",
        "_Z42ncclKernel_AllReduce_RING_LL_Sum_floatP11ncclDevComm",
        "(anonymous namespace)::ncclSymDevKernel_AllGather_LL()",
    ]
    for start, name in enumerate([*talking, "void scale<float>(float*, ncclDataType_t)"]):
        trace.kernel(start, start + 1, name=name)
    assert trace.events().ops.kind.tolist() == [OpKind.COLLECTIVE] * 4 + [OpKind.KERNEL]


def test_secrets_of_the_environment_are_not_kept(trace):
    trace.kernel(0, 9).range("login s3cr3t-value", 0, 5).sql(
        "CREATE TABLE IF NOT EXISTS META_DATA_CAPTURE (name, value); INSERT INTO META_DATA_CAPTURE "
        "VALUES ('ENV', 'HF_TOKEN=s3cr3t-value'), ('ENV', 'USER=maria')"
    )
    events = trace.events()
    assert events.strings[events.ranges.name[0]] == "login <removed>"
    assert events.capture.private_names == ("maria",)


def test_stacks_of_a_loaders_workers(trace):
    stack = [["decode", "PIL/Image.py", 9, False], ["__getitem__", "data.py", 4, True]]
    trace.kernel(0, 9)
    for details in ({"samples": 30, "stack": stack}, {"samples": "damaged", "stack": stack}):
        trace.mark("worker_stack " + json.dumps(details), 5, domain="nsysan.v1")
    events = trace.events()
    ((frame, count),) = events.worker_samples.items()
    assert ([f.function for f in events.stack(frame)], count) == (["decode", "__getitem__"], 30)


@pytest.mark.usefixtures("each_driver")
def test_only_slow_look_ups_of_a_kernels_name_are_read(trace):
    trace.call("cuKernelGetName", 0, 200).call("cuKernelGetName", 1000, 90_000)
    events = trace.kernel(100_000, 110_000, launch=(95_000, 99_000)).events()
    assert events.calls.start.tolist() == [1000, 95_000]
    assert events.ops.call.tolist() == [1]
