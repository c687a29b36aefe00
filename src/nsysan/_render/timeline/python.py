"""The lane of a thread's Python functions."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from nsysan._analysis.ledger.python import sampled_times, user_frame
from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, sum_by
from nsysan._base.units import duration, plural
from nsysan._model.events import NONE, Events, Frame, Samples
from nsysan._render.timeline.downsample import Downsampler, Names
from nsysan._render.timeline.idle import Blamed
from nsysan._render.timeline.model import CALL, FIRST_CAUSE, Lane, Marks

_MOMENT_NS = 1_000_000
_MISSED = 5  # samples in a row: the sampler needs the GIL, and a busy thread holds it


def function_label(frame: Frame) -> str:
    if frame.function == "<module>":
        return f"{frame.file}, top level"
    return frame.function + "()" * frame.function.isidentifier()


def python_lane(
    events: Events, thread: int, edges: Array, detail: Intervals, names: Names, idle: list[Blamed]
) -> Lane:
    """The user's innermost function. `idle` is the time that this thread is blamed for.

    A function's time takes its tone a millisecond at a time, and neighbours of one tone are joined.
    So a function that also runs while the GPU is busy is coloured just where it made a hole.
    """
    samples, sampler = events.samples.of(thread), Downsampler(edges, detail)
    samples, period = samples[sampler.add_all(samples.start, samples.end)], events.capture.sample_ns
    label = f"Python, every {duration(period)}" if period else "Python"
    if not len(samples):
        return Lane("python", label, Marks.empty(), {CALL: sampler.cover})
    slack = _MISSED * (period or 0)
    function = _functions(events, samples.frame)
    moment = _runs(samples, slack, function, samples.start // _MOMENT_NS)
    tone = _tones(sampled_times(replace(events, samples=samples)), moment, idle)[moment]
    mark = _runs(samples, slack, function, tone)
    first = np.flatnonzero(np.diff(mark, prepend=NONE))
    last = np.append(first[1:], len(mark)) - 1
    described = cache(partial(_describe, events, names))
    counts = (last - first + 1) * bool(period)
    name = np.array(list(map(described, _longest_frames(samples, mark).tolist(), counts.tolist())))
    marks = Marks(samples.start[first], samples.end[last], name, tone[first], np.zeros_like(name))
    return Lane("python", label, marks, {CALL: sampler.cover})


def _functions(events: Events, frames: Array) -> Array:
    """A number for the user's function in each."""
    used, which = np.unique(frames, return_inverse=True)
    numbers: dict[tuple[str, str], int] = {}
    users = (user_frame(events, frame)[0] for frame in used.tolist())
    return np.array([numbers.setdefault((u.function, u.file), len(numbers)) for u in users])[which]


def _runs(samples: Samples, slack: int, *keys: Array) -> Array:
    """A number for each sample, shared by neighbours that are near and have the same keys."""
    new = samples.start[1:] > samples.end[:-1] + slack
    for key in keys:
        new |= key[1:] != key[:-1]
    return np.append(0, np.cumsum(new))


def _tones(samples: Samples, moment: Array, idle: list[Blamed]) -> Array:
    """That of the costliest cause, where one GPU is idle for most of the moment."""
    count = int(moment[-1]) + 1
    length, tone = sum_by(moment, samples.end - samples.start, count), np.full(count, CALL)
    for pieces in filter(len, idle):
        causes = np.unique(pieces.cause)
        each = (pieces[pieces.cause == cause] for cause in causes)
        under = (Intervals(p.start, p.end).within(samples.start, samples.end) for p in each)
        lost = np.array([sum_by(moment, ns, count) for ns in under])
        tone = np.where(2 * lost.sum(0) >= length, FIRST_CAUSE + causes[lost.argmax(0)], tone)
    return tone


def _longest_frames(samples: Samples, mark: Array) -> Array:
    """Of each mark, the frame that takes most of its time."""
    size = int(samples.frame.max()) + 1
    pairs, which = np.unique(mark * size + samples.frame, return_inverse=True)
    ns = sum_by(which, samples.end - samples.start, len(pairs))
    pairs = pairs[np.lexsort([-ns, pairs // size])]
    return np.asarray(pairs[np.diff(pairs // size, prepend=NONE) > 0] % size)


def _describe(events: Events, names: Names, frame: int, samples: int) -> int:
    user, callee = user_frame(events, frame)
    facts = [user.location, f"calling {function_label(callee)}" if callee else ""]
    facts.append(plural(samples, "sample") if samples else "")
    return names.of_text(function_label(user), ", ".join(filter(None, facts)))
