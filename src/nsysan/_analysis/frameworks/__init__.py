"""A record for each library: how it is known, where it takes options, and its traps."""
