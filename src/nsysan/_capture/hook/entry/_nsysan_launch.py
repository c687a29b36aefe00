import importlib
import sys

sys.exit(importlib.import_module("_nsysan_hook.launcher").main())
