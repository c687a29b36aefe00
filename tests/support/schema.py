"""The tables of an nsys 2025.3 export that the builder writes, with their true columns."""

CUPTI = "CUPTI_ACTIVITY_KIND_"
_PLACE = "deviceId contextId greenContextId streamId correlationId globalPid"
_OP = f"start end {_PLACE}"

COLUMNS = {
    name: columns.split()
    for name, columns in {
        "StringIds": "id value",
        CUPTI + "KERNEL": f"{_OP} demangledName shortName mangledName launchType cacheConfig "
        "registersPerThread gridX gridY gridZ blockX blockY blockZ gridId graphNodeId",
        CUPTI + "MEMCPY": f"{_OP} bytes copyKind deprecatedSrcId srcKind dstKind srcDeviceId "
        "srcContextId dstDeviceId dstContextId migrationCause graphNodeId virtualAddress copyCount",
        CUPTI + "MEMSET": f"{_OP} value bytes graphNodeId memKind",
        CUPTI + "GRAPH_TRACE": f"{_OP} graphId graphExecId",
        CUPTI + "SYNCHRONIZATION": f"{_OP} deprecatedSyncType syncType eventId eventSyncId",
        CUPTI + "CUDA_EVENT": f"{_PLACE} eventId eventSyncId",
        CUPTI + "RUNTIME": "start end eventClass globalTid correlationId nameId returnValue "
        "callchainId",
        "NVTX_EVENTS": "start end eventType rangeId category color text globalTid endGlobalTid "
        "textId domainId jsonText",
        "OSRT_API": "start end eventClass globalTid nameId returnValue nestingLevel callchainId",
        "OSRT_CALLCHAINS": "id symbol module stackDepth",
        "PROFILER_OVERHEAD": "start end globalTid nameId overheadType",
        "ThreadNames": "nameId priority globalTid",
        "PROCESSES": "globalPid pid name",
        "DIAGNOSTIC_EVENT": "timestamp timestampType source severity text globalPid",
        "ANALYSIS_DETAILS": "globalVid duration startTime stopTime",
        "TARGET_INFO_SESSION_START_TIME": "utcEpochNs utcTime localTime",
        "TARGET_INFO_SYSTEM_ENV": "globalVid devStateName name nameEnum value",
        "TARGET_INFO_GPU": "vmId id name busLocation smCount uuid cuDevice",
        "TARGET_INFO_CUDA_DEVICE": "gpuId cudaId pid",
        "META_DATA_CAPTURE": "name value",
        "META_DATA_EXPORT": "name value",
    }.items()
}
_TEXT = {"name", "text", "utcTime", "localTime", "devStateName", "busLocation", "uuid"}


def declare(table, column):
    """Without the NOT NULL of real exports, so that tests can damage any value."""
    if (table, column) == ("StringIds", "id"):
        return "id INTEGER PRIMARY KEY"
    is_text = column in _TEXT or (column == "value" and not table.startswith(CUPTI))
    return f'"{column}" {"TEXT" if is_text else "INTEGER"}'
