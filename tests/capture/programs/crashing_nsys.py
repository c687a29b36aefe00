"""`COUNT NSYS ARGUMENTS`: the real nsys, whose agent dies as a recording starts, COUNT times."""

import os
import sys
from pathlib import Path

CRASH = """
import os, sys, psutil
sys.path.insert(0, os.path.dirname(sys.argv[1]))
from _nsysan_hook import launcher, marks
session = {"--start-agent", "profile-" + os.environ["QUADD_AGENT_PID"]}
(agent,) = (p for p in psutil.process_iter(["cmdline"]) if session <= set(p.info["cmdline"] or ()))

class Crashing(marks.MarkWriter):
    def __init__(self):
        super().__init__()
        start = self.start_recording
        self.start_recording = lambda: agent.kill() or start()

launcher.MarkWriter = Crashing
sys.exit(launcher.main())
"""

count, *command = sys.argv[1:]
if command[-1].endswith("_nsysan_launch.py"):
    with open("starts", "a") as starts:
        starts.write(".")
    if len(Path("starts").read_text()) <= int(count):
        command[command.index("-S") : -1] = ["-c", CRASH]
os.execv(command[0], command)
