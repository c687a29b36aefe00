"""Whether the work is useful, and how much room there is. It rests on the hook's probe."""
