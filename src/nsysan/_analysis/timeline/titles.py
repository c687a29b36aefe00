"""What devices and threads are called on a timeline."""

from nsysan._analysis.study import Study
from nsysan._model import Events


def device_title(study: Study, device: int) -> str:
    about = study.events.devices[device]
    return f"GPU {about.id}" + (f" · {about.name}" if about.name else "")


def thread_name(events: Events, thread: int) -> str:
    """No two threads of a process share one."""
    about = events.threads[thread]
    return f"autograd thread {about.tid}" if about.autograd else events.thread_label(thread)


def thread_title(study: Study, thread: int) -> str:
    events = study.events
    about = events.threads[thread]
    label = "autograd thread" if about.autograd else events.thread_label(thread)
    pid = f" · pid {events.processes[about.process].pid}" if len(study.launchers) > 1 else ""
    return f"CPU · {label}{pid}"
