"""Every Python that the program starts runs this, so it is written for Python 2 as well."""

import importlib
import os
import sys

_this = sys.modules[__name__]
_here = os.path.dirname(os.path.abspath(__file__))

if sys.hexversion >= 0x03090000:
    try:  # noqa: SIM105
        importlib.import_module("_nsysan_hook.boot").install()
    except Exception:  # nsysan reports a run in which the hook saw nothing.
        pass

# Leave the path as it would have been, and run the sitecustomize that this one hides.
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
del sys.modules["sitecustomize"]
try:
    importlib.import_module("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
