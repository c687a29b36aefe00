"""From the pids and tids of events to processes, threads, devices and streams.

On the GPU, the pid is the device and the tid the stream. A file of merged ranks puts a label
before each pid, such as "[TP01] 4010", and each rank numbers its calls from the same start.
"""

import re
import zlib
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nsysan._base.arrays import Array
from nsysan._formats.codes import ranked
from nsysan._formats.pytorch.rows import Collector, Columns
from nsysan._formats.pytorch.schema import Label
from nsysan._formats.pytorch.values import integer
from nsysan._model.events import NONE, Device, Process, Stream, Thread

Id: TypeAlias = tuple[str, int]  # a label, and the number after it

_NUMBERED = re.compile(r"(.{0,200}?)(-?\d{1,18})\s*", re.DOTALL)
_AUTOGRAD = "autograd::engine::evaluate_function"
_SKEW_NS = 100_000  # by which work may seem to precede its launch


@dataclass
class Hosts:
    pids: list[Id]  # of each process
    threads: list[Thread]
    lanes: list[tuple[Id, int]]  # the pid and tid of each of the collector's lanes,
    thread: Array  # its thread,
    process: Array  # and its process

    @property
    def processes(self) -> list[Process]:
        return [Process(pid) for _, pid in self.pids]


def read_hosts(found: Collector, tables: list[Columns], ranges: Columns) -> Hosts:
    """Every list is sorted, so that the order of events does not show in a result."""
    lanes = [(_id(pid), _id(tid)[1]) for pid, tid in found.lanes]
    names: dict[tuple[Id, int], set[str]] = {}
    for lane, given in found.thread_names.items():
        names.setdefault((_id(lane[0]), _id(lane[1])[1]), set()).update(given)
    used = sorted({lanes[lane] for table in tables for lane in _distinct(table["lane"])})
    pids = sorted({pid for pid, _ in used}) or [("", 0)]
    process = {pid: index for index, pid in enumerate(pids)}
    backward = np.array([text.startswith(_AUTOGRAD) for text in found.names.texts()], bool)
    runs_backward = {lanes[lane] for lane in _distinct(ranges["lane"][backward[ranges["name"]]])}
    threads = []
    for pid, tid in used:
        # A new thread is first listed under the name of the one that made it.
        name = max(names.get((pid, tid), []), key=_name_rank, default=None)
        # The main thread runs the backward pass of CPU tensors itself.
        autograd = (name or "").startswith("pt_autograd") or (
            (pid, tid) in runs_backward and tid != pid[1]
        )
        threads.append(Thread(process[pid], tid, name, autograd))
    thread = {key: index for index, key in enumerate(used)}
    return Hosts(
        pids,
        threads,
        lanes,
        np.array([thread.get(lane, NONE) for lane in lanes], np.int32),
        np.array([process.get(pid, NONE) for pid, _ in lanes], np.int32),
    )


def _id(value: Label) -> Id:
    """7, 7.0, "7" and "stream 7" have one number. Labels without any get one of their own."""
    if isinstance(value, int | float) and abs(value) < 2**63:
        return "", int(value)
    if match := _NUMBERED.fullmatch(str(value)):
        return match[1], int(match[2])
    return "", 2**40 + zlib.crc32(str(value).encode())


def _name_rank(name: str) -> tuple[bool, bool, str]:
    return name != "pt_main_thread", name.startswith("pt_"), name


def _distinct(codes: Array) -> list[int]:
    return list(np.flatnonzero(np.bincount(codes)).tolist())


def owners(work: Columns, calls: Columns, hosts: Hosts) -> Array:
    """GPU events name no process: take that of the call with their id."""
    owner = np.zeros(len(work["call"]), np.int32)
    if len(hosts.pids) == 1:
        return owner
    process = hosts.process[calls["lane"]]
    order = np.lexsort([calls["id"], process])
    edges = np.searchsorted(process[order], np.arange(1, len(hosts.pids)))
    launches = [(calls["id"][own], calls["start"][own]) for own in np.split(order, edges)]
    gpus, gpu = ranked([pid for pid, _ in hosts.lanes])
    for index in _distinct(gpu := gpu[work["lane"]]):
        rows = np.flatnonzero(gpu == index)
        alike = [p for p, (label, _) in enumerate(hosts.pids) if label == gpus[index][0]]
        candidates = {p: launches[p] for p in alike or range(len(launches))}
        owner[rows] = _launchers(work["call"][rows], work["start"][rows], candidates)
    return owner


def _launchers(wanted: Array, start: Array, candidates: dict[int, tuple[Array, Array]]) -> Array:
    """Where ids coincide, all goes to the process whose calls come soonest before the work."""
    matches, fit = {}, {}
    for process, (ids, called) in candidates.items():
        ids, called = np.append(ids, NONE), np.append(called, 0)
        at = np.searchsorted(ids[:-1], wanted)
        matches[process] = (ids[at] == wanted) & (wanted > 0)
        lag = (start - called[at])[matches[process]]
        fit[process] = np.count_nonzero(lag > -_SKEW_NS), -np.abs(lag).sum(dtype=float), len(ids)
    owner = np.full(len(wanted), max(fit, key=fit.__getitem__))
    if sum(matches.values(), np.zeros(len(wanted), int)).max() == 1:
        for process, own in matches.items():
            owner[own] = process
    return owner


class Gpus:
    """The devices and streams that have work."""

    def __init__(self, ops: Columns, owner: Array, hosts: Hosts, properties: Any) -> None:
        self._lanes = hosts.lanes
        places, which = self._places(ops, "stream", owner)
        gpus = sorted({gpu for gpu, _, _ in places})
        device = {gpu: index for index, gpu in enumerate(gpus)}
        self._index = {place: index for index, place in enumerate(sorted(set(places)))}
        self.streams = [Stream(device[gpu], *rest) for gpu, *rest in self._index]
        self.op_streams = np.array([self._index[place] for place in places], np.int32)[which]
        known = {
            integer(gpu.get("id")): gpu
            for gpu in (properties if type(properties) is list else [])
            if type(gpu) is dict
        }
        # Merged ranks may each call their GPU 0.
        distinct = len({number for number, _ in gpus}) == len(gpus)
        self.devices = [
            _device(number if distinct else index, known.get(number, {}))
            for index, (number, _) in enumerate(gpus)
        ]

    def find(self, table: Columns, column: str, owner: Array) -> Array:
        """Each row's stream, or NONE."""
        places, which = self._places(table, column, owner)
        return np.array([self._index.get(place, NONE) for place in places], np.int32)[which]

    def _places(
        self, table: Columns, column: str, owner: Array
    ) -> tuple[list[tuple[tuple[int, Id], int, int]], Array]:
        """The GPU, process and stream of each kind of row, and the kind of each row."""
        columns = [table["lane"], table["device"], owner, table[column]]
        which = np.zeros(len(owner), np.int64)
        for values in columns:
            if len(values) and values.min() < values.max():
                distinct, codes = np.unique(values, return_inverse=True)
                which = np.unique(which * len(distinct) + codes, return_inverse=True)[1]
        example = np.zeros(which.max(initial=-1) + 1, np.intp)
        example[which] = np.arange(len(which))
        places = []
        for lane, device, process, stream in np.stack([c[example] for c in columns], 1).tolist():
            pid, tid = self._lanes[lane]
            stream = tid if stream == NONE and column == "stream" else stream
            places.append(((pid[1] if device == NONE else device, pid), process, stream))
        return places, which


def _device(id_: int, about: dict[str, Any]) -> Device:
    name = about["name"] if type(about.get("name")) is str else None
    version = integer(about.get("computeMajor")), integer(about.get("computeMinor"))
    # ROCm puts the number of AMD's own architecture there.
    foreign = re.search("AMD|Radeon|Instinct", name or "") or integer(about.get("warpSize")) == 64
    multiprocessors = max(integer(about.get("numSms")), 0) or None
    return Device(id_, name, None if foreign or NONE in version else version, multiprocessors)
