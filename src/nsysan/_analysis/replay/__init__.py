"""Replay the dependencies of some steps, with fixes applied."""
