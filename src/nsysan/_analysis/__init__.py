"""Pure functions from events to typed results."""
