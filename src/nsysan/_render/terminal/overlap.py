from nsysan._base.units import duration, size
from nsysan._render import phrases
from nsysan._render.terminal import parts
from nsysan._results.measures import CopyGroup, Overlap


def show(result: Overlap) -> None:
    console = parts.opening(result)
    header = ["direction", "memory", "copies", "bytes", "bandwidth", "time", "hidden", "exposed"]
    for device in result.devices:
        parts.device_heading(console, device, len(result.devices) > 1)
        parts.budget(console, device, {})
        if device.copies:
            console.print("\nOver the whole window:")
            parts.table(console, header, map(_row, device.copies), right=range(2, 8))
        if talk := device.communication_ns + device.communication_hidden_ns:
            share = phrases.hidden(device.communication_hidden_ns, talk)
            console.print(f"\nCommunication takes {duration(talk)}; {share} of that is hidden.")


def _row(group: CopyGroup) -> list[str]:
    return [
        phrases.direction(group),
        group.memory,
        f"{group.count:,}",
        phrases.UNKNOWN if group.bytes is None else size(group.bytes),
        phrases.bandwidth(group),
        duration(group.total_ns),
        phrases.hidden(group.hidden_ns, group.total_ns),
        duration(group.total_ns - group.hidden_ns),
    ]
