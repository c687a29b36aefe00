"""A set of fixes, each with its value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nsysan._analysis.fixes.fix import Fix
from nsysan._analysis.fixes.registry import FIXES, PERMITS, TUNABLE
from nsysan._base.errors import NsysanError


@dataclass(frozen=True)
class Choice:
    items: frozenset[tuple[str, int]] = frozenset()

    @property
    def values(self) -> dict[str, int]:
        """By id, in the registry's order."""
        given = dict(self.items)
        return {id_: given[id_] for id_ in FIXES if id_ in given}

    @property
    def fixes(self) -> list[Fix]:
        return [FIXES[id_] for id_ in self.values]

    @property
    def count(self) -> int | None:
        return next((self.values[fix.id] for fix in self.fixes if fix.counted), None)

    @property
    def changes_numerics(self) -> bool:
        return any(fix.numerics for fix in self.fixes)

    @property
    def starts_slowly(self) -> bool:
        return any(fix.slow_start for fix in self.fixes)

    def plus(self, values: Mapping[str, int]) -> "Choice":
        both = {**self.values, **values}
        gone = {each for id_ in both for each in (FIXES[id_].includes, *FIXES[id_].replaces)}
        return Choice(frozenset(item for item in both.items() if item[0] not in gone))

    def minus(self, *ids: str) -> "Choice":
        return Choice(frozenset(item for item in self.items if item[0] not in ids))

    def title(self, joint: str = " + ") -> str:
        counts = {fix: f"{self.values[fix.id]} " * fix.counted for fix in self.fixes}
        words = (n + (fix.label[:-1] if n == "1 " else fix.label) for fix, n in counts.items())
        return joint.join(words) or "as it is"


def allowed_fixes(given: Iterable[str]) -> list[Fix]:
    """Those that tune may try under --allow with these words."""
    names = {name for each in given for name in each.split(",") if name}
    if unknown := sorted(names - {*PERMITS, "all"}):
        raise NsysanError(f"--allow takes {', '.join(PERMITS)} or all, not {unknown[0]!r}.")
    return [fix for fix in TUNABLE.values() if "all" in names or fix.permit in (None, *names)]
