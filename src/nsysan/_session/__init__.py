"""From paths to results: loading, the cache, and the commands that take many files."""
