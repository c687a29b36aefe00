"""Start three runs at once, and give the first a turn that does not end."""

import sys
import time

from nsysan._capture.hook.messages import READY, Order
from nsysan._capture.launch import Permissions, Sandbox
from nsysan._tune.runs import Runner

CODE = f"""
import os, time
open("written", "w").close()
open(os.path.join(os.environ["NSYSAN_RUN"], {READY!r}), "w").close()
time.sleep(600)
"""
with Sandbox(Permissions()) as sandbox:
    standbys = Runner(sandbox).standbys
    standbys.room, standbys.patience_s = 3, 100
    standbys.expect(order := Order(command=[sys.executable, "-c", CODE, sys.argv[1]]), [order] * 2)
    with standbys.turn(order):
        print(sandbox.isolation, flush=True)
        time.sleep(600)
