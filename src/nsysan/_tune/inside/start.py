"""Put the edits in place, and wait for torch."""

from __future__ import annotations

import os
from types import ModuleType

from ..._capture.hook import boot, dynamo, redirect
from . import messages, overlay


def start() -> None:
    folder = os.environ.get(messages.FOLDER, "")
    try:
        order = messages.read(folder, "order")
    except OSError:  # a process that has outlived its trial
        return
    if os.path.isdir(os.path.join(folder, "shadow")):
        redirect.install(folder)
        boot.install(redirect.patch_native, redirect.NATIVE)
    overlay.install(order.sources)

    def attach(module: ModuleType) -> None:
        if module.__name__ == "torch":
            from .trial import Trial

            Trial(module, order, folder).attach()
        elif module.__name__ == "torch._dynamo":
            dynamo.hide_hook(module)

    boot.install(attach)
