"""Known behaviours of libraries that lose time: a record for each, in a file for each kind."""
