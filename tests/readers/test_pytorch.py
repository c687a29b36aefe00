"""From PyTorch Profiler's JSON to the model."""

import json
import random
import tracemalloc
from urllib.parse import quote

import pytest
from support import kineto
from support.kineto import PID, document, event, gpu_event, kernel, launch, thread_name
from support.timelines import contents, spans

from nsysan._formats import registry
from nsysan._formats.pytorch import collecting
from nsysan._formats.pytorch import document as splitting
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
    ("clean", "spare"), [("}", ",\n}"), ("]", ", ]"), (",\n", ",,"), ('"args": {', '"args": { ,')]
)
def test_spare_commas(read, clean, spare):
    text = document(*kineto.training(steps=1))
    assert contents(read(text.replace(clean, spare))) == contents(read(text))


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (rb"C:\Users\me", "C:/Users/me"),
        (rb"a\\", "a\\"),
        (rb"\"[{\" \u00e9", '"[{" é'),
        (rb"\ud83d \ud83d\ude00 \U", "\ufffd \U0001f600 /U"),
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
    monkeypatch.setattr(splitting, "_PIECE", 997)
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
    monkeypatch.setattr(splitting, "_PIECE", piece)
    again = read(document(*events, **about))
    assert (contents(again), again.capture) == (contents(whole), whole.capture)


@pytest.mark.parametrize("piece", [50, 333])
def test_a_cut_inside_an_event_is_taken_back(read, monkeypatch, piece):
    monkeypatch.setattr(splitting, "_PIECE", piece)
    inner = [{"ph": "X", "cat": "kernel", "ts": 1, "dur": 1}] * 30
    events = [kernel(10 * n, 1, "a}, {", inner=inner) for n in range(20)]
    found = read(json.dumps({"before": inner, "traceEvents": events, "after": inner}))
    assert spans(found, found.ops) == [("a}, {", 10_000 * n, 10_000 * n + 1000) for n in range(20)]


@pytest.mark.parametrize(
    ("written", "ns"),
    [("2", 2000), ("2.5", 2500), ("2.05", 2050), ("0.0016", 2), ("25e-1", 2500), ('"2.5"', 2500)],
)
def test_spellings_of_a_time(read, written, ns):
    events = read(document(kernel(1, 0.125), kernel(3, "DUR")).replace('"DUR"', written))
    assert (events.ops.end - events.ops.start).tolist() == [125, ns]


@pytest.mark.parametrize(
    ("key", "written"),
    [("dur", "9" * 5000), ("dur", "1e" + "9" * 30), ("ts", "[1]"), ("pid", "{}"), ("name", "[]")],
)
def test_an_impossible_value_costs_its_event(read, key, written):
    events = read(document(kernel(1, 1), kernel(3, 1) | {key: "BAD"}).replace('"BAD"', written))
    assert (len(events.ops), events.capture.notices[0].id) == (1, "dropped_events")


@pytest.mark.parametrize(
    ("name", "args", "direction", "memory"),
    [
        ("Memcpy HtoD (Host -> Device)", {}, Direction.HOST_TO_DEVICE, Memory.UNKNOWN),
        ("CopyDeviceToHost", {}, Direction.DEVICE_TO_HOST, Memory.UNKNOWN),
        (
            "Memcpy",
            {"copy kind": "DtoH", "src kind": "device", "dst kind": "pinned"},
            Direction.DEVICE_TO_HOST,
            Memory.PINNED,
        ),
    ],
)
def test_copies_of_other_backends(read, name, args, direction, memory):
    copies = read(document(gpu_event("gpu_memcpy", name, 0, 1, **args))).copies
    assert (copies.direction[0], copies.memory[0]) == (direction, memory)


def test_a_hip_call_says_which_way_its_copy_went(read):
    hip = {"kind": "2", "bytes": "4"}
    events = read(
        document(
            event("cuda_runtime", "hipMemcpyWithStream", 0, 5, correlation=1, **hip),
            gpu_event("gpu_memcpy", "Memcpy DtoD (Device -> Device)", 1, 1, correlation=1, bytes=4),
            event("cuda_runtime", "hipMemcpyAsync", 6, 1, correlation=2, **hip),
            kernel(8, 1, "__amd_rocclr_copyBuffer.kd", correlation=2, grid=[1, 1, 1]),
            kernel(10, 1, "__amd_rocclr_fillBufferAligned"),
        )
    )
    assert events.ops.kind.tolist() == [OpKind.MEMCPY, OpKind.MEMCPY, OpKind.MEMSET]
    assert events.copies.direction.tolist() == [Direction.DEVICE_TO_HOST] * 2
    assert events.copies.bytes.tolist() == [4, 4]


@pytest.mark.parametrize(("name", "version"), [("NVIDIA H200", (9, 4)), ("AMD Instinct", None)])
def test_compute_capability_is_nvidias(read, name, version):
    gpu = {"id": 0, "name": name, "computeMajor": 9, "computeMinor": 4}
    (device,) = read(document(kernel(0, 1), deviceProperties=[gpu])).devices
    assert device.compute_capability == version


@pytest.mark.parametrize(
    "relabel", [lambda rank, pid: f"[TP{rank:02}] {pid}", lambda rank, pid: pid + rank * 10**8]
)
def test_merged_ranks_whose_ids_coincide(read, relabel):
    merged = [
        each | {"pid": relabel(rank, each["pid"])}
        for rank in range(2)
        for each in (launch(500 * rank, 1, 1), kernel(500 * rank + 5, 1, correlation=1))
    ]
    events = read(document(*merged))
    assert [(s.device, s.process) for s in events.streams] == [(0, 0), (1, 1)]
    assert [device.id for device in events.devices] == [0, 1]
    assert (events.ops.start - events.calls.start[events.ops.call]).tolist() == [5000, 5000]


def test_threads_without_a_number_are_the_same_in_any_order(read):
    events = [kernel(0, 1), launch(0, 1, 1, tid="loader"), launch(2, 1, 2, tid="main")]
    assert contents(read(document(*events))) == contents(read(document(*events[::-1])))


def test_python_frames(read):
    events = read(
        document(
            kernel(0, 1),
            event("python_function", "train.py(3): main", 0, 9),
            event("python_function", "torch/optim/adam.py(7): step", 2, 3),
        )
    )
    stacks = [[f.function for f in events.stack(frame)] for frame in events.samples.frame]
    assert stacks == [["main"], ["step", "main"], ["main"]]
    assert events.samples.start.tolist() == [0, 2000, 5000]


def test_the_hooks_marks(read):
    def mark(text, ts, dur, prefix="nsysan.v1 "):
        return event("user_annotation", prefix + quote(text), ts, dur)

    events = read(
        document(
            kernel(0, 1),
            mark('step {"n": 4}', 0, 20),
            mark('fetch {"loader": 1}', 1, 5),
            mark('loader {"id": 1, "file": "a b.py", "line": 7}', 9, 0, "nsysan.v1! "),
            mark("step", 30, 5, "nsysan.v9 "),
        )
    )
    assert spans(events, events.ranges) == [("step 4", 0, 20_000), ("batch fetch", 1000, 6000)]
    assert events.ranges.role.tolist() == [Role.STEP, Role.FETCH]
    assert events.sites[events.ranges.site[1]].location == "a b.py:7"
    assert [notice.id for notice in events.capture.notices] == ["newer_marks"]
    assert not [text for text in events.strings if "nsysan.v" in text]


def test_stacks_of_a_loaders_workers(read):
    stack = [["decode", "PIL/Image.py", 9, False], ["__getitem__", "data.py", 4, True]]
    text = "worker_stack " + json.dumps({"samples": 30, "stack": stack})
    mark = event("user_annotation", "nsysan.v1! " + quote(text), 0, 0)
    events = read(document(kernel(0, 1), mark))
    ((frame, count),) = events.worker_samples.items()
    assert ([f.function for f in events.stack(frame)], count) == (["decode", "__getitem__"], 30)


def test_secrets_in_names_are_not_kept(read):
    get = event("user_annotation", "GET https://me:hunter2@host/x?token=abc", 0, 1)
    events = read(document(kernel(0, 1), get, host_name="node17"))
    assert spans(events, events.ranges)[0][0] == "GET https://host/x?token=<removed>"
    assert events.capture.private_names == ("node17",)


@pytest.mark.slow
@pytest.mark.parametrize("inner", [0, 200], ids=["cut between events", "cut inside them"])
def test_shared_out_among_processes(tmp_path, monkeypatch, inner):
    events = [*kineto.training(steps=400), event("python_function", "a.py(1): f", 1000, 9)]
    events.append(kernel(None, 1, rate="INF"))
    events += [kernel(1000, 1, f"k{n}", inner=[{"a": 1}] * inner) for n in range(400)]
    text = document(*events, distributedInfo={"rank": 2}).replace('"INF"', "inf")
    path = kineto.write(tmp_path / "t.json.gz", text)
    alone = registry.read(path)
    monkeypatch.setattr(collecting, "_SHARE_BYTES", 1)
    monkeypatch.setattr(collecting.os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    assert (collecting._shared_out(path) is None) == bool(inner)
    shared = registry.read(path)
    assert (contents(shared), shared.capture) == (contents(alone), alone.capture)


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
