"""Copied beside the package: the only names that the hook adds to a program's path."""
