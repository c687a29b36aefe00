"""A file for each kind of finding: its evidence and words, and the fixes that it names."""
