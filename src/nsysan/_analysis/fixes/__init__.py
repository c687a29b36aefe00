"""A file for each fix: its numerics, its routes, when it is wanted, and its replay."""
