"""What the terminal, Markdown and the page say of memory and useful work."""

from nsysan._base.units import duration, figure, percent, size
from nsysan._results.work import MemoryUse, ModuleTime, Saving, UsefulWork

_SOON = 100_000  # steps
_LEAST_MODULE = 0.01
_FLOPS = (("PFLOP", 1e15), ("TFLOP", 1e12), ("GFLOP", 1e9), ("MFLOP", 1e6))


def memory_line(memory: MemoryUse) -> str | None:
    if not (peak := memory.peak_bytes):
        return None
    total, growth = memory.total_bytes, memory.growth_per_step_bytes
    line = f"{size(peak)} at its peak" + (f", of {size(total)}." if total else ".")
    if memory.largest_batch and memory.largest_batch != memory.batch_size:
        line += (
            f" A batch of about {memory.largest_batch:,} would fit; it is {memory.batch_size:,}."
        )
    if total and growth and (left := max(total - peak, 0) // growth) < _SOON:
        line += f" It grows by {size(growth)} a step, and is full within {left + 1:,} steps."
    return line


def work_line(work: UsefulWork) -> str | None:
    said = []
    if work.tokens_per_s:
        said.append(f"{figure(work.tokens_per_s)} tokens/s")
    if work.padding_share:
        said.append(f"{percent(work.padding_share)} padding")
    if work.recompute_share:
        said.append(f"{percent(work.recompute_share)} of FLOPs recomputed")
    if work.flops_per_step:
        said.append(f"{flops(work.flops_per_step)} a step")
    if work.mfu:
        said.append(f"{percent(work.mfu)} MFU in {work.precision}")
    if made := work.generation:
        first, each = duration(made.first_token_ns), duration(made.next_token_ns)
        said.append(f"first token in {first}, then {each} each")
    if sent := work.communication_bytes_per_step:
        speed = work.communication_bytes_per_s
        said.append(
            f"collectives take {size(sent)} a step" + (f" at {size(speed)}/s" if speed else "")
        )
    return " · ".join(said) or None


def flops(count: float) -> str:
    unit, scale = next((each for each in _FLOPS if count >= each[1]), _FLOPS[-1])
    return f"{figure(count / scale)} {unit}"


def gain(saving: Saving) -> str:
    return f"{saving.gain.expected:.2f}× ({saving.gain.low:.2f} to {saving.gain.high:.2f})"


def recipe(saving: Saving) -> str:
    return (
        f"It changes the recipe. {saving.recipe}" if saving.recipe else "The recipe stays as it is."
    )


def module_rows(modules: list[ModuleTime]) -> list[tuple[int, str, float, ModuleTime]]:
    """Each that matters, with its depth, short name and share."""
    whole = sum(each.total_ns for each in modules if "." not in each.name)
    lists = {each.name.removesuffix(".*") for each in modules if each.name.endswith(".*")}
    by_name = {each.name: each for each in modules}
    # A list of like blocks says nothing that the row of its blocks does not.
    idle = {name for name in lists if by_name[name].total_ns == by_name[f"{name}.*"].total_ns}
    rows = []
    for each in modules:
        path = each.name.split(".")
        above = [".".join(path[:n]) in idle for n in range(1, len(path))]
        if each.name not in idle and each.total_ns >= _LEAST_MODULE * whole:
            name = ".".join(path[-2:] if above[-1:] == [True] else path[-1:])
            rows.append((above.count(False), name, each.total_ns / whole, each))
    return rows
