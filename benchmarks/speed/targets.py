"""The targets, and the tables that hold the measurements against them."""

from collections.abc import Iterator

from measure import Cost
from stages import OTHER, STAGES

PEER = "nsys analyze"
FIRST_RUNS = {"gaps": 3, "diagnose": 3, "report": 1}  # times faster than the peer, at least
# After a first `gaps`, which leaves the events in the cache.
LATER_RUNS = {"gaps": 8, "overlap": 8, "steps": 8}
PEAK_BYTES, REPORT_PEAK_BYTES = 1e9, 1.2e9
JSON_LOAD, HTA = "`json.load`", "Holistic Trace Analysis"
JSON_PEERS = {JSON_LOAD: 2, HTA: 5}  # a first `diagnose` is so many times faster, at least
JSON_PEAK_BYTES = 0.6e9
JSON_REPEATS = 3
GROWTH = 11  # for ten times the input
# Command and input: seconds, at most.
SMALL_RUNS = {
    ("--help", None): 0.3,
    ("gaps", "three-steps"): 0.27,
    ("gaps", "many-ranges"): 10,
    ("report", "many-ranges"): 10,
    ("gaps", "deep-ranges"): 10,
    ("report", "deep-ranges"): 10,
}
SHORT_RUNS = [("--help", None), ("gaps", "three-steps")]
SHORT_REPEATS = 7  # a hiccup of the machine is as long as such a run
MISSED = "**missed**"

Costs = dict[tuple[str, str | None], Cost]


def later(command: str) -> str:
    return f"later {command}"


def against_peer(costs: Costs, inputs: list[str]) -> Iterator[str]:
    yield "| input | command | seconds | CPU seconds | times faster | target | peak GB | target |"
    yield "|---|---|--:|--:|--:|---|--:|---|"
    runs = [(f"`{name}`, first run", name, ratio) for name, ratio in FIRST_RUNS.items()]
    runs += [(f"`{name}`, later", later(name), ratio) for name, ratio in LATER_RUNS.items()]
    for name in inputs:
        peer = costs[PEER, name]
        yield _row(name, f"`{PEER}`", *_times(peer), "", "", _gigabytes(peer), "")
        for label, command, wanted in runs:
            if (cost := costs.get((command, name))) is None:
                continue
            most = REPORT_PEAK_BYTES if command == "report" else PEAK_BYTES
            ratio = peer.seconds / cost.seconds
            speed = f"{ratio:.1f}", _verdict(f"≥ {wanted}", ratio >= wanted)
            small = _verdict(f"≤ {most / 1e9}", cost.peak_bytes <= most)
            yield _row("", label, *_times(cost), *speed, _gigabytes(cost), small)


def against_json_peers(costs: Costs) -> Iterator[str]:
    yield "| input | command | seconds | CPU seconds | peak GB | `diagnose` is faster by | target |"
    yield "|---|---|--:|--:|--:|--:|---|"
    ours = costs["diagnose", "pytorch"]
    small = _verdict(f"≤ {JSON_PEAK_BYTES / 1e9} GB", ours.peak_bytes <= JSON_PEAK_BYTES)
    yield _row("pytorch", "`diagnose`, first run", *_times(ours), _gigabytes(ours), "", small)
    for peer, wanted in JSON_PEERS.items():
        if cost := costs.get((peer, "pytorch")):
            ratio = cost.seconds / ours.seconds
            verdict = _verdict(f"≥ {wanted}", ratio >= wanted)
            yield _row("", peer, *_times(cost), _gigabytes(cost), f"{ratio:.1f}", verdict)
        else:
            yield _row("", peer, "", "", "", "", f"≥ {wanted}, not measured")
    for name, label, cost in [
        ("", "later", costs[later("diagnose"), "pytorch"]),
        ("pytorch-gzip", "first run", costs["diagnose", "pytorch-gzip"]),
    ]:
        yield _row(name, f"`diagnose`, {label}", *_times(cost), _gigabytes(cost), "", "")


def growth(costs: Costs) -> Iterator[str]:
    yield "| input | first run of | seconds at a tenth | times as long in full | target |"
    yield "|---|---|--:|--:|---|"
    for (command, name), full in costs.items():
        if tenth := costs.get((command, f"{name}-tenth")):
            ratio = full.seconds / tenth.seconds
            verdict = _verdict(f"≤ {GROWTH}", ratio <= GROWTH)
            yield _row(name, f"`{command}`", f"{tenth.seconds:.2f}", f"{ratio:.1f}", verdict)


def small(costs: Costs) -> Iterator[str]:
    yield "| input | first run of | seconds | target |"
    yield "|---|---|--:|---|"
    for (command, name), most in SMALL_RUNS.items():
        seconds = costs[command, name].seconds
        verdict = _verdict(f"≤ {most}", seconds <= most)
        yield _row(name or "", f"`{command}`", f"{seconds:.2f}", verdict)
    yield _row("three-steps", f"`{PEER}`", f"{costs[PEER, 'three-steps'].seconds:.2f}", "")


def profile(stages: dict[tuple[str, str], dict[str, float]]) -> Iterator[str]:
    yield _row("seconds in", *(f"`{command}`, {name}" for command, name in stages))
    yield "|---|" + "--:|" * len(stages)
    for stage in (*STAGES, OTHER):
        yield _row(stage, *(f"{s[stage]:.2f}" if stage in s else "" for s in stages.values()))
    yield _row("**all**", *(f"**{sum(s.values()):.2f}**" for s in stages.values()))


def _times(cost: Cost) -> tuple[str, str]:
    return f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}"


def _gigabytes(cost: Cost) -> str:
    return f"{cost.peak_bytes / 1e9:.2f}"


def _verdict(target: str, met: bool) -> str:
    return f"{target}, {'met' if met else MISSED}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
