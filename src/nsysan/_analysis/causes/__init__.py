"""Why the GPU was idle: what the launching thread was doing, and what drained the queue."""
