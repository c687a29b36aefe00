"""Faults that other trace tools have had in public, and their kin. Times are in ms."""

import json

import pytest
from support.schema import COLUMNS, CUPTI
from support.timelines import totals, training

import nsysan
from nsysan._base.errors import NsysanError

MS = 10**6


def ms(*times):
    return tuple(time * MS for time in times)


def budget(trace, window="gpu"):
    """Compute, communication, copy and idle of the only device."""
    (device,) = trace.open().gaps(window=window).devices
    return totals(device)


def warnings(result):
    return {warning.id for warning in result.warnings}


def ranges(trace):
    return {row.name: row for row in trace.open().ranges(window="gpu").ranges}


def test_concurrent_kernels_are_not_summed(trace):
    # s7 ██████████
    # s8      ██████████
    assert budget(trace.kernel(*ms(0, 10)).kernel(*ms(5, 15), stream=8)) == ms(15, 0, 0, 0)


def test_a_gap_in_one_stream_is_not_idle(trace):
    # s7 █        █
    # s8 ██████████
    trace.kernel(*ms(0, 1)).kernel(*ms(50, 51)).kernel(*ms(0, 51), stream=8)
    assert budget(trace) == ms(51, 0, 0, 0)


def test_copying_is_not_idle(trace):
    trace.kernel(*ms(0, 10)).h2d(*ms(10, 30)).kernel(*ms(30, 40))
    assert budget(trace) == ms(20, 0, 20, 0)
    assert trace.open().overlap(window="gpu").devices[0].memcpy_hidden_ns == 0


def test_overhead_is_clipped_to_the_window(trace):
    trace.overhead(*ms(0, 100)).overhead(*ms(205, 215))
    trace.kernel(*ms(150, 205), launch=ms(140, 141)).kernel(*ms(217, 220), launch=ms(215, 216))
    (device,) = trace.open().gaps(window="200ms:210ms").devices
    assert (device.causes["profiler_overhead"], device.total_ns) == ms(5, 10)


def test_a_long_trace_is_not_trimmed(trace, cli):
    trace.kernel(*ms(0, 30_000)).kernel(*ms(90_000, 100_000))
    assert budget(trace, window=None) == ms(40_000, 0, 0, 60_000)
    window = json.loads(cli("gaps", trace.write(), "--json").out)["window"]
    assert (window["start_ns"], window["end_ns"]) == ms(0, 100_000)


def test_sync_records_are_not_gpu_work(trace):
    trace.h2d(*ms(0, 10))
    trace.row(CUPTI + "SYNCHRONIZATION", start=0, end=10 * MS, deviceId=0, streamId=7, syncType=3)
    (device,) = trace.open().overlap().devices
    assert (device.compute_ns, device.memcpy_hidden_ns) == (0, 0)


def test_a_graph_replay_is_compute(trace):
    trace.kernel(*ms(0, 1)).graph(*ms(1, 99), launch=ms(0, 1)).kernel(*ms(99, 100))
    assert budget(trace) == ms(100, 0, 0, 0)
    assert "missing_graph_work" not in warnings(trace.open().gaps())


def test_a_graph_launch_without_gpu_work_is_a_warning(trace):
    trace.kernel(*ms(0, 1)).call("cudaGraphLaunch_v10000", *ms(1, 2)).kernel(*ms(99, 100))
    assert "missing_graph_work" in warnings(trace.open().gaps())


def test_a_range_gets_work_launched_by_another_thread(trace):
    trace.range("backward", *ms(0, 10), thread=1).kernel(*ms(4, 9), launch=ms(2, 3), thread=2)
    row = ranges(trace)["backward"]
    assert (row.gpu_ns, row.cross_thread) == (5 * MS, True)


def test_start_end_ranges_count(trace):
    trace.range("load", *ms(0, 10), start_end=True).kernel(*ms(3, 8), launch=ms(1, 2))
    assert ranges(trace)["load"].gpu_ns == 5 * MS


def test_one_graph_launch_is_charged_once_for_all_its_nodes(trace):
    trace.range("replay", *ms(0, 1)).call("cudaGraphLaunch_v10000", *ms(0, 1), correlation=9)
    for node in range(3):
        trace.kernel(*ms(2 + node, 3 + node), correlation=9, graphNodeId=node + 1)
    events = trace.events()
    assert events.ops.call.tolist() == [0, 0, 0]
    assert (events.calls.end - events.calls.start).tolist() == [MS]
    assert ranges(trace)["replay"].operations == 3


def test_registered_range_names(trace):
    trace.range("step", *ms(0, 10), registered=True).kernel(*ms(3, 8), launch=ms(1, 2))
    assert list(ranges(trace)) == ["step"]


def test_no_ranges_is_a_note_not_an_error(trace, cli):
    code, out, _ = cli("gaps", trace.kernel(*ms(0, 10)).kernel(*ms(20, 30)).write(), "--json")
    result = json.loads(out)
    assert (code, result["devices"][0]["idle_ns"]) == (0, 10 * MS)
    assert "no_nvtx" in [warning["id"] for warning in result["warnings"]]


def test_one_step_and_a_column_never_seen_before(trace):
    trace.range("step 0", *ms(0, 10)).kernel(*ms(3, 8), launch=ms(1, 2)).sql(
        f"ALTER TABLE {CUPTI}KERNEL RENAME TO old; "
        f"CREATE TABLE {CUPTI}KERNEL AS SELECT 77 AS novel, * FROM old"
    )
    opened = trace.open()
    assert opened.gaps().devices[0].compute_ns == 5 * MS
    assert opened.steps(step_name="step").count == 1
    assert opened.diagnose().verdict


def test_very_many_ranges_inside_one(trace):
    count = 200_000
    trace.kernel(3, 8, launch=(1, 2)).range("inner", 0, 10).range("outer", 0, 10 * count)
    copies = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {count - 1})"
    for table, kept in {
        CUPTI + "KERNEL": "correlationId + i, deviceId, streamId, globalPid, demangledName",
        CUPTI + "RUNTIME": "correlationId + i, globalTid, nameId",
        "NVTX_EVENTS": "eventType, text, globalTid",
    }.items():
        trace.sql(
            f"{copies} INSERT INTO {table} (start, end, {kept.replace(' + i', '')}) "
            f"SELECT start + 10 * i, end + 10 * i, {kept} FROM {table}, n WHERE end <= 10"
        )
    rows = ranges(trace)
    assert (rows["inner"].count, rows["inner"].operations) == (count, count)
    assert (rows["outer"].operations, rows["outer"].gpu_ns) == (count, 5 * count)


def test_no_gpu_activity_is_not_all_idle(trace, cli):
    code, out, err = cli("gaps", trace.os("poll", *ms(0, 10)).write())
    assert (code, out) == (2, "")
    assert "No GPU activity was recorded" in err
    assert "--trace-fork-before-exec" in err


# Absent tables and columns

# Of each step of `training`, in µs: compute, communication, copy.
WORK = {"KERNEL": (30, 10, 0), "GRAPH_TRACE": (10, 0, 0), "MEMCPY": (0, 0, 10), "MEMSET": (0, 0, 2)}
REQUIRED = {
    "StringIds": "id value",
    **{CUPTI + name: "start end deviceId streamId" for name in WORK},
    CUPTI + "MEMCPY": "start end deviceId streamId bytes",
    CUPTI + "RUNTIME": "start end globalTid nameId",
    "OSRT_API": "start end globalTid nameId",
    "NVTX_EVENTS": "start end eventType globalTid",
}


def busy_us(trace):
    opened = trace.open()
    (device,) = opened.gaps(window="gpu").devices
    assert sum(device.causes.values()) == device.idle_ns
    assert opened.diagnose().verdict
    return [time // 1000 for time in totals(device)[:3]]


def work_us(steps, without=None):
    kept = [work for name, work in WORK.items() if CUPTI + name != without]
    return [steps * sum(column) for column in zip(*kept, strict=True)]


@pytest.mark.parametrize("table", [table for table in COLUMNS if table != "StringIds"])
def test_each_table_absent(trace, table):
    assert busy_us(training(trace, steps=3).drop(table)) == work_us(3, without=table)


@pytest.mark.parametrize("table", COLUMNS)
@pytest.mark.slow
def test_each_column_absent(new_trace, table):
    for column in COLUMNS[table]:
        trace = training(new_trace(), steps=3).drop(table, column)
        if column in REQUIRED.get(table, "").split():
            with pytest.raises(NsysanError, match=f"{table} has no column {column}"):
                trace.open().gaps()
        else:
            assert busy_us(trace) == work_us(3), column


# Several processes and GPUs


def test_processes_on_one_gpu_share_its_budget(trace):
    trace.kernel(*ms(0, 10)).kernel(*ms(5, 15), pid=200).kernel(*ms(20, 30))
    assert budget(trace) == ms(25, 0, 0, 5)


def test_two_ranks_that_both_say_device_0(trace):
    trace.physical_gpu(3, pid=200).kernel(*ms(0, 10)).kernel(*ms(0, 4), pid=200)
    devices = trace.open().gaps(window="gpu").devices
    assert [(d.device, d.compute_ns) for d in devices] == [(0, 10 * MS), (3, 4 * MS)]


def test_one_process_on_two_gpus(trace):
    trace.kernel(*ms(0, 1)).kernel(*ms(9, 10)).kernel(*ms(0, 10), device=1)
    assert [d.idle_ns for d in trace.open().gaps(window="gpu").devices] == [8 * MS, 0]


def test_processes_are_kept_apart_where_their_gpus_are_unknown(trace):
    trace.kernel(*ms(0, 10)).kernel(*ms(0, 4), pid=200).drop("TARGET_INFO_CUDA_DEVICE")
    gaps = trace.open().gaps(window="gpu")
    assert [d.compute_ns for d in gaps.devices] == [10 * MS, 4 * MS]
    assert "unmapped_devices" in warnings(gaps)


def test_a_range_never_gets_another_processs_work(trace):
    trace.range("mine", *ms(0, 10)).kernel(*ms(3, 4), launch=ms(1, 2), correlation=5)
    trace.kernel(*ms(5, 9), launch=ms(1, 2), correlation=5, pid=200)
    assert ranges(trace)["mine"].gpu_ns == MS


# Graphs and rarer copies


def test_recorded_graphs_in_both_modes(recorded):
    whole, nodes = (nsysan.open(recorded(name)) for name in ("graph", "graph-nodes"))
    assert whole.steps().count == nodes.steps().count == 20
    (device,) = whole.gaps(window="gpu").devices
    assert device.idle_ns < 0.01 * device.total_ns
    assert warnings(whole.gaps()) - warnings(nodes.gaps()) == {"graph_replays"}
    assert "missing_graph_work" not in warnings(whole.gaps()) | warnings(nodes.gaps())


@pytest.mark.parametrize(
    ("kind", "direction", "memory"),
    [
        (10, "peer", "device"),
        (11, "host_to_device", "managed"),
        (12, "device_to_host", "managed"),
        (13, "peer", "managed"),
    ],
)
def test_peer_and_unified_copies(trace, kind, direction, memory):
    # kernel ██████████
    # copy        ░░░░░░░░░░
    trace.kernel(*ms(0, 10), launch=(0, 1)).copy(*ms(5, 15), kind, stream=0)
    assert budget(trace) == ms(10, 0, 5, 0)
    (group,) = trace.open().overlap(window="gpu").devices[0].copies
    assert (group.direction, group.memory, group.hidden_ns) == (direction, memory, 5 * MS)
