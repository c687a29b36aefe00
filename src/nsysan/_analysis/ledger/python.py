"""Which Python functions the lost time fell in."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from nsysan._base.arrays import Array
from nsysan._base.intervals import Intervals, expand, subtract, union
from nsysan._base.units import percent
from nsysan._model.causes import BLOCKING, os_cause
from nsysan._model.events import NONE, Events, Frame, Samples, Site, Wait

FEWEST_SAMPLES = 3  # of a function, for it to be named
_NAMELESS = re.compile(r"<(\w+comp|genexpr|lambda)>")
_WAITING = re.compile(r"_?(wait\w*|accept|select|poll|sleep|recv\w*|acquire|join|run|get)$")
_MODEL_FUNCTION = re.compile(r"_?(forward|backward|generate)$|nn\.Module: |torch_dynamo_resume_in")
_RUNS_A_MODEL = re.compile(
    r"(torch/(nn|optim|autograd|amp|distributed|_dynamo|_functorch|_inductor)|torchmetrics"
    r"|transformers|diffusers|accelerate|deepspeed|\w*lightning\w*|vllm|jax|keras|tensorflow)/"
    r"|.*:(fit|train|evaluate|predict\w*|infer\w*|transcribe)$"
)
_PLUMBING = re.compile(
    r"torch/(_\w+|autograd|nn/(functional|modules/(module|container)))[./]|[^/]*$"
)
_TELLING = 0.15  # of a function's time, for a place inside its callee to be named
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
    inside: list[
        tuple[Frame, float]
    ]  # where in the callee: a function for each file, and its share
    in_model: bool  # it is the model's own work, or that of the library that runs it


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
    places: dict[tuple[str, ...], Counter[Frame]] = defaultdict(Counter)
    in_model: Counter[tuple[str, str]] = Counter()
    for frame, weight in weights.items():
        (user, callee), stack = user_frame(events, frame), events.stack(frame)
        in_model[user.function, user.file] += weight * _is_models(stack, user, callee)
        if callee and (place := _place_inside(stack)):
            places[user.function, user.file, callee.function][place] += weight
        lines[user.function, user.file][replace(user, caller=NONE)] += weight
        callees[user.function, user.file][callee and replace(callee, line=None, caller=NONE)] += (
            weight
        )
    scale = total_ns / sum(weights.values()) if total_ns and weights else 1
    found = []
    for key, counts in lines.items():
        ((frame_, most),), ((callee, under),) = counts.most_common(1), callees[key].most_common(1)
        weight = counts.total()
        if total_ns is None or weight >= FEWEST_SAMPLES:
            count = None if total_ns is None else (weight, sum(weights.values()))
            callee = callee if 2 * under >= weight else None
            inside = _by_file(places[(*key, callee.function)], weight) if callee else []
            ns, models = round(weight * scale), 2 * in_model[key] > weight
            found.append(Function(frame_, ns, most / weight, count, callee, inside, models))
    return sorted(found, key=lambda each: -each.ns)


def _is_models(stack: list[Frame], user: Frame, callee: Frame | None) -> bool:
    if callee and _RUNS_A_MODEL.match(f"{callee.file}:{callee.function}"):
        return True
    return bool(_RUNS_A_MODEL.match(user.file)) or any(map(is_model_function, stack))


def is_model_function(frame: Frame) -> bool:
    return bool(_MODEL_FUNCTION.match(frame.function))


def _place_inside(stack: list[Frame]) -> Frame | None:
    """The innermost frame of the library, or failing that of PyTorch, that says what is done."""
    library = takewhile(lambda frame: not frame.own, stack)
    telling = [f for f in library if not (_is_wrapper(f) or _PLUMBING.match(f.file))]
    place = min(telling, key=lambda frame: frame.file.startswith("torch/"), default=None)
    return place and replace(place, line=None, caller=NONE)


def _by_file(places: Counter[Frame], whole: int) -> list[tuple[Frame, float]]:
    files: Counter[str] = Counter()
    for place, weight in places.items():
        files[place.file] += weight
    top = {place.file: place for place, _ in reversed(places.most_common())}
    least = max(_TELLING * whole, FEWEST_SAMPLES)
    return [(top[file], n / whole) for file, n in files.most_common(3) if n >= least]


def what_inside(function: Function) -> str | None:
    """None where that would only repeat the callee."""
    if [place for place, _ in function.inside] in ([], [function.callee]):
        return None
    return "; ".join(
        f"{percent(share)} in {place.file}, mostly {called(place)}"
        for place, share in function.inside
    )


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
