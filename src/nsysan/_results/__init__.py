"""Typed results. Their fields are the JSON keys, and so a promise."""
