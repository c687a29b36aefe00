"""A file for each kind of finding: its words, its advice, its fix and that fix's replay."""
