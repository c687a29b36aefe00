"""One file per command. Each imports its machinery late, to keep `--help` quick."""
