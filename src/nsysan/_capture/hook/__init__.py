"""Runs inside the profiled program, copied under the name `_nsysan_hook`.

That Python may be any from 3.9 on and has no nsysan: use only the standard library and relative
imports, and keep this file empty so that every Python process starts as quickly as before.
"""
