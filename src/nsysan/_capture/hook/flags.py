"""Learn the program's own options, which it may read before it imports torch."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Every Python that the job starts runs this.
if TYPE_CHECKING:
    from typing import Any

switches: set[str] = set()
counts: set[str] = set()


def patch(argparse: Any) -> None:
    original = argparse.ArgumentParser.parse_known_args

    def parse_known_args(self: Any, args: Any = None, namespace: Any = None) -> Any:
        parsed = original(self, args, namespace)
        for action in self._actions if args is None or args == sys.argv[1:] else ():
            value = getattr(parsed[0], action.dest, True)
            if action.nargs in (0, "?") and (value is None or value is False):
                switches.update(action.option_strings)
            elif action.type is int:
                counts.update(action.option_strings)
        return parsed

    argparse.ArgumentParser.parse_known_args = parse_known_args
