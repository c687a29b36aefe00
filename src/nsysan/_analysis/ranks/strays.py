"""Files that were given with the job's, but cannot be held against them.

A stray waits for nobody, so it would be taken for the straggler.
"""

from nsysan._analysis.ranks.clocks import Clock, overlaps, shift_by_name
from nsysan._analysis.ranks.grid import unlike_paces
from nsysan._analysis.ranks.members import Member, listing
from nsysan._analysis.ranks.profile import Profile
from nsysan._model import Notice


def choose_reference(members: list[Member]) -> Member:
    """The middle one in time, so that a stray is not what the rest are held against."""
    ordered = sorted(
        [member for member in members if member.profile.uses_nccl] or members,
        key=lambda member: (member.profile.epoch_ns or 0) + member.profile.window.start_ns,
    )
    return ordered[(len(ordered) - 1) // 2]


def without_strays(
    members: list[Member], reference: Profile, clocks: dict[str, Clock]
) -> tuple[list[Member], list[Notice]]:
    kept, apart, silent = [], [], []
    for member in members:
        if _recorded_apart(member.profile, reference, clocks[member.source]):
            apart.append(member.name)
        elif reference.uses_nccl and not member.profile.uses_nccl:
            silent.append(member.name)
        else:
            kept.append(member)
    notices = []
    if apart:
        message = f"Not compared, having recorded other steps at another time: {listing(apart)}."
        notices.append(Notice("ranks_apart", message))
    if silent:
        message = (
            f"Not compared, showing no NCCL kernel where others do: {listing(silent)}. That is "
            "another program, a rank that hangs, or NCCL inside a CUDA graph."
        )
        notices.append(Notice("ranks_without_nccl", message))
    return kept, notices


def _recorded_apart(profile: Profile, reference: Profile, clock: Clock) -> bool:
    """Both the steps and the clocks say so. Either alone may mislead."""
    other_numbers = (
        profile.numbered and reference.numbered and shift_by_name(profile, reference) is None
    )
    if profile.epoch_ns is None or reference.epoch_ns is None:
        return other_numbers
    if overlaps(profile, reference, profile.epoch_ns - reference.epoch_ns):
        return False
    if other_numbers:
        return True
    if clock.basis in ("shared", "collectives") or not (profile.steps and reference.steps):
        return False
    return unlike_paces([profile.steps.times, reference.steps.times])
