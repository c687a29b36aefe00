"""The file of one entry: its arrays, then JSON for all the rest, that JSON's offset, a checksum.

Large files are mapped rather than read, which is five times quicker than `numpy.load`. Nothing is
pickled: an entry can name only nsysan's own records.
"""

import json
import mmap
import os
import struct
import zlib
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

_OFFSET, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_ALIGNMENT = 64
_MAPPED_FROM = 2**24  # a mapping holds a file descriptor, and a job may have many small traces
_RECORDS = "nsysan._model.events"


def pack(value: object) -> list[memoryview]:
    """The pieces to `write`, without copying any array."""
    pieces: list[memoryview] = []
    size = 0

    def plain(item: Any) -> Any:
        nonlocal size
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, list):
            return [plain(each) for each in item]
        if isinstance(item, tuple):
            return {"tuple": [plain(each) for each in item]}
        if isinstance(item, dict):
            return {"dict": [[plain(key), plain(each)] for key, each in item.items()]}
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, np.ndarray):
            first, padding = size, bytes(-item.nbytes % _ALIGNMENT)
            pieces.extend([np.ascontiguousarray(item).view(np.uint8).data, memoryview(padding)])
            size += item.nbytes + len(padding)
            return {"array": [item.dtype.str, len(item), first]}
        if not (is_dataclass(item) and type(item).__module__.startswith(_RECORDS)):
            raise TypeError(f"the cache cannot hold a {type(item)}")
        values = {field.name: plain(getattr(item, field.name)) for field in fields(item)}
        return {"record": [type(item).__module__, type(item).__name__, list(values.items())]}

    pieces.append(memoryview(json.dumps(plain(value)).encode() + _OFFSET.pack(size)))
    return pieces


def write(pieces: list[memoryview], file: BinaryIO) -> None:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
        file.write(piece)
    file.write(_CHECKSUM.pack(checksum))


def unpack(file: BinaryIO) -> Any:
    """Raises ValueError if the file is damaged."""
    if os.fstat(file.fileno()).st_size < _MAPPED_FROM:
        data = memoryview(bytearray(file.read()))
    else:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    data, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    if len(data) < _OFFSET.size or _CHECKSUM.pack(zlib.crc32(data)) != checksum:
        raise ValueError("wrong checksum")

    def rebuild(tagged: dict[str, Any]) -> Any:
        match tagged:
            case {"record": [module, name, values]} if module.startswith(_RECORDS):
                record = getattr(import_module(module), name)
                if isinstance(record, type) and is_dataclass(record):
                    return record(**dict(values))
            case {"tuple": items}:
                return tuple(items)
            case {"dict": pairs}:
                return dict(pairs)
            case {"array": [dtype, count, first]}:
                return np.frombuffer(data, dtype, count, first)
        raise ValueError("not an entry")

    (offset,) = _OFFSET.unpack(data[-_OFFSET.size :])
    return json.loads(bytes(data[offset : -_OFFSET.size]), object_hook=rebuild)
