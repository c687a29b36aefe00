"""Runs inside a trial, copied with the hook under the name `_nsysan_trial`.

The hook's rules hold: Python 3.9 on, the standard library alone, and relative imports.
"""
