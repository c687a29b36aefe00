"""Record a trial: `python -m nsysan._tune.recording NSYS COMMAND...`.

It is a process of its own, as nsys has to run inside the trial's isolation.
"""

import sys
from pathlib import Path

from nsysan._analysis.frameworks.registry import PACKAGES
from nsysan._capture.hook.messages import TRACES, own_order, run_file
from nsysan._capture.names import RECORDING, Outputs
from nsysan._capture.options import RecordOptions
from nsysan._capture.programs import Program
from nsysan._capture.recorder import Recorder
from nsysan._formats.nsys.cleaning import export_report

if __name__ == "__main__":
    nsys, *command = sys.argv[1:]
    folder, order = run_file(TRACES), own_order()
    assert order
    options = RecordOptions(
        warmup=order.warmup,
        steps=order.steps,
        stop_after_capture=True,
        profiler="nsys" if nsys else "torch",
        libraries=PACKAGES,
    )
    outputs = Outputs(Path(folder), RECORDING, force=False)
    recorder = Recorder(Path(nsys) if nsys else None, options, outputs, export_report, print)
    recorder.run(Program("The job", command), Path(folder, "trial"))
