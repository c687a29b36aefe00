"""NVTX without the nvtx package: ask the profiler's own library for its entry points.

This is the handshake that NVTX's C headers make with the library in NVTX_INJECTION64_PATH.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_uint, c_uint32, c_void_p, sizeof

_SLOTS = 64
_MODULES = range(1, 7)
_DOMAIN_MODULE = 5
_CALLBACKS, _VERSION_INFO = 1, 3

# The library keeps pointers to all of these, so they live as long as the process.
_functions = {module: (c_void_p * _SLOTS)() for module in _MODULES}
_tables = {
    module: (c_void_p * (_SLOTS + 1))(
        *(ctypes.addressof(slots) + index * sizeof(c_void_p) for index in range(_SLOTS))
    )
    for module, slots in _functions.items()
}


def _module_table(
    module: int, table: ctypes._Pointer[c_void_p], size: ctypes._Pointer[c_uint]
) -> int:
    if module not in _tables:
        return 0
    if table:
        table[0] = ctypes.addressof(_tables[module])
    if size:
        size[0] = _SLOTS
    return 1


_get_module_table = CFUNCTYPE(c_int, c_int, POINTER(c_void_p), POINTER(c_uint))(_module_table)
_set_version = CFUNCTYPE(None, c_uint32)(lambda version: None)
_exports = {
    _CALLBACKS: (c_size_t * 2)(16, ctypes.cast(_get_module_table, c_void_p).value or 0),
    _VERSION_INFO: (c_size_t * 3)(24, 3, ctypes.cast(_set_version, c_void_p).value or 0),
}
_get_export = CFUNCTYPE(c_void_p, c_uint32)(
    lambda which: ctypes.addressof(_exports[which]) if which in _exports else None
)


def domain_functions() -> list[int]:
    """Addresses of the nvtxDomain* functions, by NVTX's callback id."""
    path = os.environ.get("NVTX_INJECTION64_PATH")
    if not path:
        raise OSError("nsys is not tracing NVTX in this process")
    if not ctypes.CDLL(path).InitializeInjectionNvtx2(_get_export):
        raise OSError("nsys refused to trace NVTX in this process")
    return [address or 0 for address in _functions[_DOMAIN_MODULE]]
