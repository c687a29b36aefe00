"""From PyTorch Profiler's JSON to the model."""

import json
import random
import tracemalloc

import pytest
from support import kineto
from support.kineto import PID, document, event, gpu_event, kernel, launch, thread_name
from support.timelines import contents, spans

from nsysan._formats import registry
from nsysan._formats.pytorch import screen, source
from nsysan._model.events import Direction, Memory, OpKind, Role


@pytest.fixture
def read(tmp_path):
    return lambda text, name="t.json": registry.read(kineto.write(tmp_path / name, text))


def test_nanoseconds_are_exact_at_the_size_of_the_epoch(read):
    text = document(kernel("A", 0.001), kernel("B", 2.999))
    text = text.replace('"A"', "1716423322416788.067").replace('"B"', "1716423322416789.001")
    events = read(text)
    assert spans(events, events.ops) == [("kernel", 0, 1), ("kernel", 934, 3933)]
    assert events.capture.epoch_ns == 1716423322416788067


@pytest.mark.parametrize("first", [True, False])
def test_metadata_before_or_after_the_events(read, first):
    about = {
        "baseTimeNanoseconds": 1711964646000000000,
        "distributedInfo": {"rank": 3},
        "deviceProperties": [{"id": 0, "name": "other"}, {"id": 1, "name": "NVIDIA A100"}],
    }
    events = {"traceEvents": [launch(5.5, 1, 1), kernel(7, 1, device=1, correlation=1)]}
    found = read(json.dumps(about | events if first else events | about))
    assert (found.capture.epoch_ns, found.capture.rank) == (1711964646000005500, 3)
    assert [(device.id, device.name) for device in found.devices] == [(1, "NVIDIA A100")]
    assert [process.pid for process in found.processes] == [PID]


def test_what_is_not_said_is_unknown(read):
    events = read(json.dumps([gpu_event("gpu_memcpy", "Memcpy", 7, 1)]))
    assert (events.capture.epoch_ns, events.capture.rank, events.devices[0].name) == (None,) * 3
    assert (events.copies.bytes[0], events.copies.direction[0]) == (-1, Direction.UNKNOWN)
    assert (events.capture.ranged, events.capture.has_os_calls) == (True, False)


@pytest.mark.parametrize("spell", [float, str])
def test_whole_numbers_as_other_tools_rewrite_them(read, spell):
    events = [*kineto.training(), kernel(5, 1, device=1, stream=9)]
    text = document(*events, deviceProperties=[{"id": 1, "name": "H200"}])
    rewritten = read(json.dumps(json.loads(text, parse_int=spell)))
    assert contents(rewritten) == contents(plain := read(text))
    assert (rewritten.threads, rewritten.streams) == (plain.threads, plain.streams)
    assert [device.name for device in rewritten.devices] == [None, "H200"]


def test_old_spellings(read):
    host = {"pid": "24572", "tid": "24572"}
    events = read(
        document(
            event("Operator", "ProfilerStep#1", 0, 50, **host),
            event("Operator", "forward", 1, 20, **host),
            event("Operator", "aten::mm", 2, 9, **host),
            event("Operator", "MmBackward", 30, 9, **host),
            event("Runtime", "cudaLaunchKernel", 3, 2, correlation=8, **host),
            event("Kernel", "gemm", 6, 4, 0, "stream 7", correlation=8),
            event("Memcpy", "Memcpy HtoD (Pinned -> Device)", 11, 1, "0", "stream 9", bytes=64),
            event("Memset", "Memset (Device)", 13, 1, 0, "stream 7"),
        )
    )
    assert events.ops.kind.tolist() == [OpKind.KERNEL, OpKind.MEMCPY, OpKind.MEMSET]
    assert [events.streams[stream].id for stream in events.ops.stream] == [7, 9, 7]
    assert (events.ops.call[0], events.thread_label(0)) == (0, "main thread")
    assert events.ranges.role.tolist() == [Role.USER, Role.USER, Role.OPERATOR, Role.OPERATOR]


def test_annotations_are_the_users_and_never_gpu_work(read):
    events = read(
        document(
            event("user_annotation", "Optimizer.step#Adam.step", 0, 9),
            event("cpu_op", "MyFunction", 1, 1),
            event("user_annotation", "nccl:all_reduce", 3, 1),
            event("python_function", "train.py(3): main", 0, 9),
            gpu_event("gpu_user_annotation", "Optimizer.step#Adam.step", 0, 9),
            gpu_event("cuda_sync", "Stream Sync", 0, 9),
            kernel(5, 1, "ncclKernel_AllReduce_RING_LL_Sum_float"),
        )
    )
    assert events.ranges.role.tolist() == [Role.USER, Role.OPERATOR, Role.OPERATOR]
    assert events.ops.kind.tolist() == [OpKind.COLLECTIVE]


def test_autograd_threads_by_name_or_by_what_they_run(read):
    backward = "autograd::engine::evaluate_function: MmBackward0"
    events = read(
        document(
            kernel(0, 1),
            *(launch(0, 1, tid, tid=tid) for tid in (2, 3, 4)),
            thread_name(2, "pt_autograd_0"),
            thread_name(2, "pt_main_thread"),
            event("cpu_op", backward, 0, 1, tid=3),
            event("cpu_op", backward, 0, 1),
        )
    )
    assert {t.tid: t.autograd for t in events.threads} == {2: True, 3: True, 4: False, PID: False}


@pytest.mark.parametrize(
    ("name", "direction", "memory"),
    [
        ("HtoD (Pageable -> Device)", Direction.HOST_TO_DEVICE, Memory.PAGEABLE),
        ("DtoH (Device -> Pinned)", Direction.DEVICE_TO_HOST, Memory.PINNED),
        ("DtoD (Device -> Device)", Direction.DEVICE_TO_DEVICE, Memory.DEVICE),
        ("PtoP (Device -> Device)", Direction.PEER, Memory.DEVICE),
        ("HtoD (Managed -> Device)", Direction.HOST_TO_DEVICE, Memory.MANAGED),
        ("HtoD", Direction.HOST_TO_DEVICE, Memory.UNKNOWN),
    ],
)
def test_kinds_of_copy(read, name, direction, memory):
    copies = read(document(gpu_event("gpu_memcpy", f"Memcpy {name}", 0, 1, bytes=64))).copies
    assert (copies.direction[0], copies.memory[0], copies.bytes[0]) == (direction, memory, 64)


def test_stream_waits_overhead_and_grids(read):
    events = read(document(*reversed(kineto.training(steps=2))))
    waits = events.stream_waits
    assert spans(events, events.calls[waits.record_call])[0] == ("cudaEventRecord", 33_000, 34_000)
    assert [events.streams[s].id for s in (*waits.stream, *waits.record_stream)] == [7, 7, 8, 8]
    assert [events.thread_label(t) for t in events.overheads.thread] == ["main thread"] * 2
    copy, gemm, nccl, *second_step = events.load_grids().tolist()
    assert len({copy, gemm, nccl}) == 3
    assert second_step == [copy, gemm, nccl]


def test_work_belongs_to_the_process_that_launched_it(read):
    launches = (launch(0, 1, 1, pid=10), launch(2, 1, 2, pid=20))
    events = read(document(*launches, kernel(5, 1, correlation=2), kernel(7, 1, correlation=1)))
    assert [events.processes[events.streams[s].process].pid for s in events.ops.stream] == [20, 10]
    assert events.ops.call.tolist() == [1, 0]


def test_lost_timestamps_do_not_stretch_the_trace(read):
    now = 7313480720005
    good = (kernel(now, 1), kernel(now + 2, 1), kernel(now + 4, 1))
    events = read(document(kernel(0, 0), kernel(now, 2**62), kernel(None, 1), *good))
    assert events.ops.start.tolist() == [0, 2000, 4000]
    (notice,) = events.capture.notices
    assert (notice.id, "(3)" in notice.message) == ("dropped_events", True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["t.json", "t.gz"])
def test_encodings(read, encoding, name):
    text = json.dumps({"traceEvents": [kernel(0, 1, "größe")]}, ensure_ascii=False)
    assert read(f"\r\n{text}\r\n".encode(encoding), name).strings == ["größe"]


@pytest.mark.parametrize("value", ["inf", "-nan", "NaN", "N/A", "undefined", ""])
def test_values_that_kineto_writes_and_json_forbids(read, value):
    text = document(kernel(0, 1, "a: inf, b", rate="V", last=1)).replace('"V"', value)
    assert read(text).strings == ["a: inf, b"]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (rb"C:\Users\me", "C:/Users/me"),
        (rb"a\\", "a\\"),
        (rb"\"[{\" \u00e9", '"[{" é'),
        (b"tab\tbyte\xff", "tab byte\ufffd"),
    ],
)
def test_names_that_kineto_does_not_escape(read, written, name):
    text = document(kernel(0, 1, "NAME")).encode().replace(b"NAME", written)
    assert read(text).strings == [name]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ('{"device": "cpu", "dtype": "half"}(12): run', None),
        ('say "hi"', None),
        ('"', None),
        ('Library("a", "IMPL")\n(1): <module>', 'Library("a", "IMPL") (1): <module>'),
        (r"say \"hi\"", 'say "hi"'),
    ],
)
def test_quotes_that_kineto_leaves_bare(read, monkeypatch, written, name):
    monkeypatch.setattr(source, "_PIECE", 997)
    head = f'{{\n    "ph": "X", "cat": "user_annotation", "name": "{written}", "pid": 1, "tid": 1,'
    events = [f'{head}\n    "ts": {ts}, "dur": 1\n  }}' for ts in range(200)]
    found = read(f'{{"traceEvents": [{", ".join([*events, json.dumps(kernel(0, 1))])}]}}')
    assert [text for text, _, _ in spans(found, found.ranges)] == [name or written] * 200


@pytest.mark.parametrize("piece", [4, 7, 64, 1000])
def test_neither_event_order_nor_the_size_of_pieces_shows(read, monkeypatch, piece):
    events = [*kineto.training(steps=2), kernel(1100, 1, 'é, "]}, \\', stream=9)]
    about = {"distributedInfo": {"rank": 1, "traceEvents": [1]}}
    whole = read(document(*events, **about))
    random.Random(piece).shuffle(events)
    monkeypatch.setattr(source, "_PIECE", piece)
    monkeypatch.setattr(screen, "_OVERLAP", 1)
    again = read(document(*events, **about))
    assert (contents(again), again.capture) == (contents(whole), whole.capture)


def test_the_file_is_never_held_whole(tmp_path):
    frame = json.dumps(event("python_function", "x" * 4000, 0, 1))
    path = kineto.write(tmp_path / "t.json", f"[{f'{frame},' * 8000}{json.dumps(kernel(0, 1))}]")
    registry.read(path)  # imports are not the reader's memory
    tracemalloc.start()
    try:
        assert len(registry.read(path).ops) == 1
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()
