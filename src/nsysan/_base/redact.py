"""Take paths, known secrets and the names of users and hosts out of a text that has to stay."""

import re
from collections.abc import Iterable

REMOVED = "<removed>"
# An absolute path, a home-relative one or a URL, up to its last part.
_FOLDERS = re.compile(
    r"""(?:\b[a-z][a-z0-9+]{0,15}://|(?<![\w.)\]>/])~?/+|\b[A-Za-z]:[\\/])(?:[^\s"'/\\]+[/\\]+)+"""
)
_QUERY = re.compile(r"""\?\w+=[^\s"']*""")
_SECRET_NAME = re.compile("TOKEN|SECRET|PASS|KEY|AUTH|CREDENTIAL|COOKIE", re.IGNORECASE)
_IDENTITY = re.compile("USER|USERNAME|LOGNAME|HOSTNAME|EXPORT_USER|EXPORT_HOST", re.IGNORECASE)
_VARIABLE = re.compile(r'([A-Za-z_]\w*)="?([^;"\0]*)')
# Shorter values would match ordinary words and numbers.
_SHORTEST_SECRET, _SHORTEST_NAME = 8, 3


class Redactor:
    def __init__(self, settings: Iterable[tuple[str, str]]) -> None:
        """`settings` are the export's names and values, some of which are whole environments."""
        secrets, names = set(), set()
        for setting in settings:
            for name, value in (setting, *_VARIABLE.findall(setting[1])):
                if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
                    secrets.add(value)
                elif _IDENTITY.fullmatch(name) and len(value) >= _SHORTEST_NAME:
                    names.add(value)
        self._secrets = _any_of(secrets, "{}")
        self._names = _any_of(names, "(?<![A-Za-z0-9]){}(?![A-Za-z0-9])")

    def code(self, text: str) -> str:
        """For the name of a kernel, function or source file, in which a user's name is chance."""
        return _FOLDERS.sub("", self._secrets.sub(REMOVED, text))

    def prose(self, text: str) -> str:
        return self._names.sub(REMOVED, _QUERY.sub("", self.code(text)))


def _any_of(texts: set[str], pattern: str) -> re.Pattern[str]:
    longest_first = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(pattern.format(f"(?:{longest_first})") if texts else "(?!)")
