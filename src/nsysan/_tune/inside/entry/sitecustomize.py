"""Any Python may run this. The hook's own sitecustomize does the same for its package."""

import importlib
import os
import sys

_this = sys.modules[__name__]
_here = os.path.dirname(os.path.abspath(__file__))

if sys.hexversion >= 0x03090000:
    importlib.import_module("_nsysan_trial._tune.inside.start").start()

sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
del sys.modules["sitecustomize"]
try:
    importlib.import_module("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
