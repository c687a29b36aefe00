"""Which finding owns each lost instant, and the evidence for it."""
