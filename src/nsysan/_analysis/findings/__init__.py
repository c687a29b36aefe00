"""From causes to things that a person can fix."""
