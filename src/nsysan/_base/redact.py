"""The one rule for texts that are meant for sharing: no folders, secrets, user or host names."""

import re
from collections.abc import Iterable

REMOVED = "<removed>"
_WORD = r"""[^\s"'/\\]+"""
# An absolute path, a home-relative one or a URL, up to its last part. A folder may have spaces.
_FOLDERS = re.compile(
    r"(?:\b[a-z][a-z0-9+]{0,15}://|(?<![\w.)\]>/])~?/+|\b[A-Za-z]:[\\/])"
    rf"(?:{_WORD}(?: {_WORD}){{0,5}}[/\\]+)+"
)
# The last part of a path stays, unless it is the user's name.
_HOME = re.compile(r"(?<=[/\\])(home|Users)([/\\]+)[\w.@-]++(?![/\\]| \w+[/\\])")
_LOGIN = re.compile(r"""(?<=://)[^\s"']{1,500}@""")
_ASSIGNED = re.compile(
    r"""((?:token|secret|passw(?:or)?d|api[_-]?key)=|Bearer )(?!\d+\b)[^\s"'&,;]+""", re.IGNORECASE
)
_QUERY = re.compile(r"""\?\w+=[^\s"']*""")
# From here on, a path tells whose code it is, and nothing about the machine.
_LIBRARY = re.compile(r".*/((?:(?:site|dist)-packages|lib(?:64)?/python[\d.]+t?|_nsysan_\w+)/.*)")
_SECRET_NAME = re.compile("TOKEN|SECRET|PASS|KEY|AUTH|CREDENTIAL|COOKIE", re.IGNORECASE)
_IDENTITY = re.compile("USER|USERNAME|LOGNAME|HOSTNAME|EXPORT_USER|EXPORT_HOST", re.IGNORECASE)
_VARIABLE = re.compile(r'([A-Za-z_]\w*)="?([^;"\0]*)')
# Shorter values would match ordinary words and numbers.
_SHORTEST_SECRET, _SHORTEST_NAME = 8, 3


class Redactor:
    def __init__(self, settings: Iterable[tuple[str, str]] = (), names: Iterable[str] = ()) -> None:
        """`settings` are an export's names and values, some of which are whole environments."""
        secrets, known = set(), set(names)
        for setting in settings:
            for name, value in (setting, *_VARIABLE.findall(setting[1])):
                if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
                    secrets.add(value)
                elif _IDENTITY.fullmatch(name):
                    known.add(value)
        #: Of users and hosts. Unlike the secrets, they may be stored, and passed back in.
        self.names = tuple(sorted(name for name in known if len(name) >= _SHORTEST_NAME))
        self._secrets = _any_of(secrets, "{}")
        self._names = _any_of(set(self.names), "(?<![A-Za-z0-9]){}(?![A-Za-z0-9])")

    def secrets(self, text: str) -> str:
        """For every text as it is read, so that no result and no cache holds a secret."""
        text = _LOGIN.sub("", self._secrets.sub(REMOVED, text))
        return _ASSIGNED.sub(lambda found: found[1] + REMOVED, text)

    def code(self, text: str) -> str:
        """For the name of a kernel, function or source file, in which a user's name is chance."""
        return _FOLDERS.sub("", _HOME.sub(rf"\1\2{REMOVED}", self.secrets(text)))

    def source_file(self, path: str) -> str:
        """As `code`, but a library's file can still be told from the user's."""
        if found := _LIBRARY.fullmatch(path):
            return f".../{self.secrets(found[1])}"
        return self.code(path)

    def prose(self, text: str) -> str:
        return self._names.sub(REMOVED, _QUERY.sub("", self.code(text)))


def _any_of(texts: set[str], pattern: str) -> re.Pattern[str]:
    longest_first = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(pattern.format(f"(?:{longest_first})") if texts else "(?!)")
