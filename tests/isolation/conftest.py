import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import machine

TRIAL = Path(__file__).parent / "programs" / "trial.py"
LEVELS = {"as_it_is": "overlay", "user": "overlay", "old": "read_only", "docker": "landlock"}


class Host:
    """A project, a home and a TMPDIR on one kind of machine."""

    def __init__(self, kind, root):
        self.kind, self.root, self.level = kind, root, LEVELS.get(kind)
        self.project, self.home, self.temp = (root / name for name in ("project", "home", "t"))
        for folder in (self.project, self.home, self.temp):
            folder.mkdir(parents=True)
        self.env = os.environ | {"HOME": str(self.home), "TMPDIR": str(self.temp)}

    def command(self, *command):
        return [sys.executable, machine.__file__, self.kind, sys.executable, *map(str, command)]

    def trial(self, *command, flags=()):
        line = self.command(TRIAL, *flags, "--", *command)
        done = subprocess.run(line, cwd=self.project, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def python(self, code, *arguments, flags=()):
        """What it printed in each run, all of which must succeed at this machine's level."""
        result = self.trial(sys.executable, "-c", code, *arguments, flags=flags)
        assert (result["failure"], result["isolation"]) == (None, self.level), result["failure"]
        return result["outputs"]

    def snapshot(self):
        """All that a user could notice."""
        found = {}
        for path in self.root.rglob("*"):
            status = path.lstat()
            content = (status.st_mtime_ns, path.read_bytes()) if path.is_file() else None
            found[path] = status.st_mode, content
        return found


@pytest.fixture
def new_host(tmp_path_factory):
    return lambda kind: Host(kind, tmp_path_factory.mktemp("h"))


@pytest.fixture(params=LEVELS)
def host(request, new_host):
    return new_host(request.param)
