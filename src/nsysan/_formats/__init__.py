"""Files to events. Only here are table, column and JSON key names known."""
