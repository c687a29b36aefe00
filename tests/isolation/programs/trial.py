"""Run a command as a trial, once or more: `trial.py [--network] [--none] [--twice] -- COMMAND`."""

import json
import sys

from nsysan._base.errors import NsysanError
from nsysan._capture.launch import Launcher, Permissions
from nsysan._tune.inside.messages import Order
from nsysan._tune.runs import RunFailed, Runner

flags, command = sys.argv[: sys.argv.index("--")], sys.argv[sys.argv.index("--") + 1 :]
result = {"outputs": [], "failure": None}
with Launcher(Permissions("--network" in flags, "--none" in flags)) as launcher:
    runner = Runner(command, launcher)
    try:
        for _ in range(1 + ("--twice" in flags)):
            result["outputs"].append(runner.complete(command, Order(timed=False), 100))
    except (RunFailed, NsysanError) as error:
        result["failure"] = f"{error}\n{getattr(error, 'output', '')}"
print(json.dumps(result | {"isolation": launcher.isolation}))
