"""Copied beside the package, as the start of every Python in a trial."""
