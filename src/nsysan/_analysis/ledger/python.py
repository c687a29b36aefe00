"""Which Python functions the lost time fell in."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, expand, subtract, union
from nsysan._model.causes import BLOCKING, os_cause
from nsysan._model.events import NONE, Events, Frame, Samples, Site, Wait

_FEWEST_SAMPLES = 3  # of a function, for it to be named
_NAMELESS = re.compile(r"<(\w+comp|genexpr|lambda)>")
_WAITING = re.compile(r"_?(wait\w*|accept|select|poll|sleep|recv\w*|acquire|join|run|get)$")
# The first that matches a frame, from the innermost outwards.
_PHASES = {
    "reading": re.compile(r" (_?p?read(into|_bytes|lines?)?|urlopen|get_object)$|^(h5py|fsspec)/"),
    "collating": re.compile(r"collate", re.I),
    "decoding": re.compile(r"ImageFile\.py|ImagePlugin|decode|pil_loader| imread$|/io/"),
    "transforms": re.compile(r"transform|augment|albumentations|tokeniz", re.I),
}


@dataclass(frozen=True)
class Function:
    """The user's innermost function, failing that a library's."""

    frame: Frame  # at its costliest line
    ns: int
    on_line: float  # the share of that
    samples: tuple[int, int] | None  # of how many; None where frames are exact
    callee: Frame | None  # the library function under it that takes most of the time


def sampled_times(events: Events) -> Samples:
    """A sample shows one instant. Taking it for its whole period would blur short gaps."""
    samples = events.samples
    if events.capture.sample_ns is None:
        return samples
    middle = (samples.start + samples.end) // 2
    return replace(samples, start=middle, end=middle + 1)


def frames_during(samples: Samples, thread: int, start: Array, end: Array) -> tuple[Array, ...]:
    """For intervals of one thread: each overlap's interval, frame and length."""
    own = samples.of(thread)
    first = np.searchsorted(own.end, start, "right")
    row, at = expand(first, np.searchsorted(own.start, end, "left") - first)
    length = np.minimum(own.end[at], end[row]) - np.maximum(own.start[at], start[row])
    return row, own.frame[at], length


def user_frame(events: Events, frame: int) -> tuple[Frame, Frame | None]:
    """The innermost frame that is the user's, and the library function that it called."""
    stack = events.stack(frame)
    at = next((n for n, each in enumerate(stack) if each.own), None)
    if at is None:
        return next((each for each in stack if each.file), stack[0]), None
    named = (each for each in reversed(stack[:at]) if not _is_wrapper(each))
    # A comprehension or a lambda goes by the name of the function around it.
    around = (e.function for e in stack[at:] if e.own and not _NAMELESS.match(e.function))
    return replace(stack[at], function=next(around, "<module>")), next(named, None)


def functions(events: Events, weights: Mapping[int, int], total_ns: int | None) -> list[Function]:
    """The costliest first. With `total_ns`, weights count samples, which share that time out."""
    lines: dict[tuple[str, str], Counter[Frame]] = defaultdict(Counter)
    callees: dict[tuple[str, str], Counter[Frame | None]] = defaultdict(Counter)
    for frame, weight in weights.items():
        user, callee = user_frame(events, frame)
        lines[user.function, user.file][replace(user, caller=NONE)] += weight
        callees[user.function, user.file][callee and replace(callee, line=None, caller=NONE)] += (
            weight
        )
    scale = total_ns / sum(weights.values()) if total_ns and weights else 1
    found = []
    for key, counts in lines.items():
        ((frame_, most),), ((callee, under),) = counts.most_common(1), callees[key].most_common(1)
        weight = counts.total()
        if total_ns is None or weight >= _FEWEST_SAMPLES:
            count = None if total_ns is None else (weight, sum(weights.values()))
            callee = callee if 2 * under >= weight else None
            found.append(Function(frame_, round(weight * scale), most / weight, count, callee))
    return sorted(found, key=lambda each: -each.ns)


def site_during(events: Events, thread: Array, start: Array, end: Array) -> Site | None:
    """The user's line during calls that the hook did not mark."""
    samples, weights = sampled_times(events), Counter[int]()
    for each in np.unique(thread).tolist():
        _, frames, lengths = frames_during(
            samples, each, start[thread == each], end[thread == each]
        )
        for frame, length in zip(frames.tolist(), lengths.tolist(), strict=True):
            weights[frame] += length
    if not weights:
        return None
    frame = weights.most_common(1)[0][0]
    user, _ = user_frame(events, frame)
    inner = next(each for each in [*events.stack(frame), user] if each.file or each is user)
    via = None if inner.own or not user.own else inner.location
    return Site(user.file, user.line, via=via) if user.line else None


def gil_holder(events: Events, waits: Intervals, thread: int) -> str | None:
    """The other Python thread that runs during most of a thread's waits for the GIL."""
    samples, best = sampled_times(events), (0.5 * waits.total, "")
    blocking = events.names_where(lambda name: os_cause(name) in BLOCKING)
    for other in set(events.threads_of(events.threads[thread].process)) - {thread}:
        calls = events.os_calls.of(other)
        asleep = calls[blocking[calls.name]]
        running = subtract(waits, union(asleep.start, asleep.end))
        _, frames, _ = frames_during(samples, other, running.start, running.end)
        busy = [f for f in frames.tolist() if not _WAITING.match(events.frames[f].function)]
        # A wait that outlasts the capture is not recorded, so a thread must show signs of life.
        alive = 2 * len(busy) > len(frames) if len(frames) else (calls.wait == Wait.GIL).any()
        if alive and running.total > best[0]:
            where = ""
            if busy:
                user, _ = user_frame(events, Counter(busy).most_common(1)[0][0])
                where = f", in {called(user)} at {user.location}"
            best = running.total, events.thread_label(other) + where
    return best[1] or None


def phases(events: Events, weights: Mapping[int, int]) -> Counter[str]:
    """How the making of a batch splits up."""
    found: Counter[str] = Counter()
    for frame, weight in weights.items():
        texts = (f"{each.file} {each.function}" for each in events.stack(frame))
        fitting = (phase for text in texts for phase, p in _PHASES.items() if p.search(text))
        found[next(fitting, "other code")] += weight
    return found


def called(frame: Frame) -> str:
    return "the script's top level" if frame.function == "<module>" else f"`{frame.function}()`"


def _is_wrapper(frame: Frame) -> bool:
    return bool(re.search(r"wrap|^_call_impl$|^(decorate_\w+|inner|_fn|<\w+>)$", frame.function))
