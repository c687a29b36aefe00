"""Run a command as a trial, once or more: `trial.py [--network] [--none] [--twice] -- COMMAND`."""

import json
import sys

from nsysan._base.errors import NsysanError
from nsysan._capture.hook.messages import Order
from nsysan._capture.launch import Permissions, Sandbox
from nsysan._tune.runs import RunFailed, Runner

flags, command = sys.argv[: sys.argv.index("--")], sys.argv[sys.argv.index("--") + 1 :]
result = {"outputs": [], "failure": None}
with Sandbox(Permissions("--network" in flags, "--none" in flags)) as sandbox:
    runner = Runner(sandbox)
    try:
        for _ in range(1 + ("--twice" in flags)):
            result["outputs"].append(runner.complete(Order(timed=False, command=command), 100))
    except (RunFailed, NsysanError) as error:
        result["failure"] = f"{error}\n{getattr(error, 'output', '')}"
print(json.dumps(result | {"isolation": sandbox.isolation}))
