"""Kernels that the user names as communication."""

from dataclasses import replace

from nsysan._base.errors import NsysanError
from nsysan._model.events import Events, OpKind
from nsysan._model.options import Options


def with_collectives(events: Events, options: Options) -> Events:
    """Leaves `events` as they are, since other options may share them."""
    if (pattern := options.comm_pattern) is None:
        return events
    ops = events.ops
    named = events.names_where(pattern.search)[ops.name]
    if not named.any():
        raise NsysanError(
            f"No kernel matches --comm-name {options.comm_name}. `nsysan kernels` lists the names."
        )
    kind = ops.kind.copy()
    kind[named & (kind == OpKind.KERNEL)] = OpKind.COLLECTIVE
    return replace(events, ops=replace(ops, kind=kind))
