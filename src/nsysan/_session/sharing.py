"""A trace's events as its scrubbed export would give them, for output that is meant for others."""

from dataclasses import replace
from functools import cache

import numpy as np

from nsysan._base.redact import Redactor
from nsysan._model.events import Events, Role


def redacted(events: Events) -> Events:
    """Ahead of the analysis, so that no sentence built from a name can carry what it held."""
    redactor, ranges = Redactor(names=events.capture.private_names), events.ranges
    code, prose = cache(redactor.code), redactor.prose
    is_label = np.zeros(len(events.strings), bool)
    is_label[ranges.name[ranges.role < Role.STEP]] = True
    notices = tuple(replace(n, message=code(n.message)) for n in events.capture.notices)
    probes = tuple((pid, code(mark)) for pid, mark in events.capture.probes)
    return replace(
        events,
        capture=replace(events.capture, notices=notices, probes=probes),
        strings=[
            prose(text) if label else code(text)
            for text, label in zip(events.strings, is_label.tolist(), strict=True)
        ],
        threads=[replace(each, name=each.name and prose(each.name)) for each in events.threads],
        sites=[replace(each, file=code(each.file)) for each in events.sites],
        frames=[replace(f, function=code(f.function), file=code(f.file)) for f in events.frames],
    )
