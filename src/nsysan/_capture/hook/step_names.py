"""Which names of ranges mean a step. The analysis imports this too, so that both agree."""

import re

_STEP = re.compile(r"(?<![a-z])(steps?|batch|iter|iteration|it)(?![a-z])|step(?![a-z])", re.I)
_PART = re.compile(
    r"optim|sched|micro|(?<![a-z])(eval|valid|val(?![a-z]))"
    r"|((?<![a-z])get|copy|load|fetch|next)\w*.?(batch|step|iter)",
    re.I,
)


def mentions_step(name: str) -> bool:
    return bool(_STEP.search(name))


def names_step(name: str) -> bool:
    """Not a part of one, nor a step of validation."""
    return mentions_step(name) and not _PART.search(name)
