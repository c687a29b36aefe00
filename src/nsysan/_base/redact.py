"""The one rule for texts that are meant for sharing: no folders, secrets, user or host names."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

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
_SECRET_NAME = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASS|KEY(?!RING|BOARD|MAP)|AUTH(?!OR(?!IZ))|CREDENTIAL|COOKIE|WEBHOOK"
    r"|(?<![A-Z])(PAT|DSN)(?![A-Z])",
    re.IGNORECASE,
)
_SECRET_OPTION = re.compile(
    r"(secret|pass(w(or)?d|phrase)?|auth|credentials?|cookie|webhook(.url)?|dsn"
    r"|(^|api|access|hf|hub|wandb|private|auth|secret)[-_.]?(key|token))$",
    re.IGNORECASE,
)
_MAYBE_SECRET_OPTION = re.compile("(key|token)$", re.IGNORECASE)  # or --pad-token, --sort-key
# As Hugging Face, OpenAI, GitHub, GitLab, Slack, AWS and Google issue them.
_ISSUED = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:hf|gh[pousr])_[A-Za-z0-9]{16,}|(?:sk-|github_pat_|glpat-|xox[a-z]-|AIza)"
    r"[\w-]{20,}|A[KS]IA[A-Z0-9]{16})"
)
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}")
_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s]{1,500})@")
_LITERAL = re.compile(r"""(["'])(?:(?!\1)[^\\]|\\.)*\1""")
_SECRET_IN_CODE = re.compile(
    r"""(token|secret|passw(or)?d|key|auth|credentials?|login|webhook)(?![a-z])\w*["']?""", re.I
)
_IDENTITY = re.compile("USER|USERNAME|LOGNAME|HOSTNAME|EXPORT_USER|EXPORT_HOST", re.IGNORECASE)
_VARIABLE = re.compile(r'([A-Za-z_]\w*)="?([^;"\0]*)')
# Shorter values would match ordinary words and numbers.
_SHORTEST_SECRET, _SHORTEST_NAME = 8, 3


def is_identity(variable: str) -> bool:
    return bool(_IDENTITY.fullmatch(variable))


def may_be_secret(variable: str, value: str) -> bool:
    """A wider net than the Redactor's, for where an environment cannot be edited."""
    is_path = value.startswith(("/", ":"))
    return bool(any(_secrets_in(variable, value)) or (not is_path and _RANDOM.search(value)))


class Redactor:
    def __init__(
        self,
        settings: Iterable[tuple[str, str]] = (),
        names: Iterable[str] = (),
        command: Sequence[str] = (),
        known: "Redactor | None" = None,
    ) -> None:
        """`settings` are an export's names and values, some of which are whole environments."""
        secrets = {*_secret_arguments(command), *(known._values if known else ())}
        people = set(names)
        for setting in settings:
            for name, value in (setting, *_VARIABLE.findall(setting[1])):
                secrets.update(_secrets_in(name, value))
                people.update([value] if is_identity(name) else [])
        self._values: set[str] = {each for each in secrets if len(each) >= _SHORTEST_SECRET}
        #: Of users and hosts. Unlike the secrets, they may be stored, and passed back in.
        self.names = tuple(sorted(name for name in people if len(name) >= _SHORTEST_NAME))
        self._secrets = _any_of(self._values, "{}")
        self._names = _any_of(set(self.names), "(?<![A-Za-z0-9]){}(?![A-Za-z0-9])")

    @classmethod
    def of_job(cls, command: Sequence[str]) -> "Redactor":
        """For a job that runs in this environment."""
        return cls(os.environ.items(), command=command)

    def known(self, text: str) -> str:
        """Only the very values that it was told of."""
        return self._secrets.sub(REMOVED, text)

    def knows_one_in(self, text: str) -> bool:
        return bool(self._secrets.search(text))

    def command(self, words: Sequence[str]) -> list[str]:
        given = "|".join(map(re.escape, sorted(_secret_arguments(words), key=len, reverse=True)))
        whole = re.compile(rf"""(?<![^\s="'])(?:{given or "(?!)"})(?![^\s"'])""")
        return [self.secrets(whole.sub(REMOVED, word)) for word in words]

    def source(self, text: str) -> str:
        """For lines of a program, where a secret is known only by its looks or what precedes it."""

        def line(found: re.Match[str]) -> str:
            named = _SECRET_IN_CODE.search(found[0])
            cut = named.end() if named else len(found[0])
            return found[0][:cut] + _LITERAL.sub(rf"\1{REMOVED}\1", found[0][cut:])

        return _RANDOM.sub(REMOVED, self.secrets(re.sub("(?m)^(?!---|[+]{3}).+", line, text)))

    def secrets(self, text: str) -> str:
        """For every text as it is read, so that no result and no cache holds a secret."""
        text = _LOGIN.sub("", _ISSUED.sub(REMOVED, self.known(text)))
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


def _secrets_in(variable: str, value: str) -> Iterator[str]:
    is_file = value.startswith("/") and os.path.lexists(value)  # as in SSH_AUTH_SOCK
    if _SECRET_NAME.search(variable) and len(value) >= _SHORTEST_SECRET and not is_file:
        yield value
    yield from _PASSWORD.findall(value) + _ISSUED.findall(value)


def _secret_arguments(command: Sequence[str]) -> set[str]:
    """`--api-key X`, `--token=X` and `wandb.key=X`, also inside a shell's `-c`."""
    found = set()
    for words in (command, *(word.split() for word in command if " " in word)):
        for word, following in zip(words, [*words[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if not equals:
                value = following if name[:1] == "-" != following[:1] else ""
            name = name.lstrip("-+")
            looks_it = re.search(r"\d", value) and re.search("[A-Za-z]", value)
            is_named = _SECRET_OPTION.search(name) or (
                looks_it and _MAYBE_SECRET_OPTION.search(name)
            )
            if is_named and " " not in name and not re.fullmatch(r"(?i)\d{0,3}|true|false", value):
                found.add(value.strip("\"'"))
    return found - {""}


def _any_of(texts: set[str], pattern: str) -> re.Pattern[str]:
    longest_first = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(pattern.format(f"(?:{longest_first})") if texts else "(?!)")
