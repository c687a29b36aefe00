"""The events of a trace, and what their names mean."""
