"""A record for each library: how it is known, and where it takes options."""
