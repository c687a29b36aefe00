"""The fields of a trace that are read. The parser skips all others."""

from typing import Any, Generic, TypeAlias, TypeVar

from msgspec import Raw, Struct, field

from nsysan._model.events import NONE

Label: TypeAlias = int | float | str | None
UNREADABLE = "unreadable"  # the category given to an event that does not fit
_T = TypeVar("_T")


class Args(Struct, gc=False):
    """Any type may turn up here, since operators and users add arguments of their own."""

    correlation: Any = NONE
    device: Any = NONE
    stream: Any = NONE
    grid: Any = None
    bytes: Any = NONE
    kind: Any = None
    copy_kind: Any = field(default=None, name="copy kind")
    source: Any = field(default=None, name="src kind")
    target: Any = field(default=None, name="dst kind")
    cuda_sync_kind: Any = None
    wait_on_stream: Any = NONE
    wait_on_cuda_event_record_corr_id: Any = NONE
    name: Any = None


class Event(Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: Label = None
    pid: Label = None
    tid: Label = None
    ts: Raw = Raw(b"null")  # as written: a float cannot hold nanoseconds since 1970
    dur: Raw = Raw(b"null")
    args: Args | tuple[()] | str | None = None


class Document(Struct, Generic[_T], rename="camel"):
    trace_events: list[_T] | None = None
    base_time_nanoseconds: Any = None
    device_properties: Any = None
    distributed_info: Any = None
    host_name: Any = field(default=None, name="host_name")
