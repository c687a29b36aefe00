"""Write PyTorch Profiler traces. Times are microseconds, as in the files."""

import gzip
import json

PID = 4010


def event(category, name, ts, dur, pid=PID, tid=PID, **args):
    times = {"ts": ts, "dur": dur}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def gpu_event(category, name, ts, dur, device=0, stream=7, **args):
    return event(category, name, ts, dur, device, stream, device=device, stream=stream, **args)


def kernel(ts, dur, name="kernel", **args):
    return gpu_event("kernel", name, ts, dur, **args)


def launch(ts, dur, correlation, **more):
    return event("cuda_runtime", "cudaLaunchKernel", ts, dur, correlation=correlation, **more)


def thread_name(tid, name):
    args = {"name": f"thread {tid} ({name})"}
    return {"ph": "M", "name": "thread_name", "pid": PID, "tid": tid, "args": args}


def document(*events, **metadata):
    return json.dumps({"schemaVersion": 1, "traceEvents": events, **metadata}, indent=1)


def write(path, text):
    data = text.encode() if isinstance(text, str) else text
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data, 6) if path.suffix == ".gz" else data)
    return path


def training(steps=4):
    """A small trace with every kind of event that is read."""
    events = [thread_name(PID, "python"), thread_name(2, "pt_autograd_0")]
    for step in range(steps):
        at, id_ = 1000.25 + 100 * step, 10 * step + 1
        pageable = "Memcpy HtoD (Pageable -> Device)"
        wait = {"wait_on_stream": 8, "wait_on_cuda_event_record_corr_id": id_ + 1}
        events += [
            event("user_annotation", f"ProfilerStep#{step}", at, 99),
            event("user_annotation", "enumerate(DataLoader)#_Iter.__next__", at + 1, 20),
            event("cuda_runtime", "cudaMemcpyAsync", at + 22, 10, correlation=id_),
            gpu_event("gpu_memcpy", pageable, at + 23, 8, stream=8, correlation=id_, bytes=2**20),
            event("cuda_runtime", "cudaEventRecord", at + 33, 1, correlation=id_ + 1),
            event("cuda_runtime", "cudaStreamWaitEvent", at + 35, 1, correlation=id_ + 2),
            gpu_event("cuda_sync", "Stream Wait Event", at + 35, 1, correlation=id_ + 2, **wait),
            event("overhead", "Activity Buffer Request", at + 37, 2, -1, 0),
            event("cpu_op", "aten::mm", at + 40, 5),
            launch(at + 41, 2, id_ + 3),
            kernel(at + 44, 20, "gemm", correlation=id_ + 3, grid=[8, 1, 1]),
            launch(at + 50, 2, id_ + 4, tid=2),
            kernel(at + 64, 20, "ncclDevKernel_AllReduce", correlation=id_ + 4, grid=[1, 1, 1]),
            event("cuda_runtime", "cudaStreamSynchronize", at + 60, 25, correlation=id_ + 5),
        ]
    return events
