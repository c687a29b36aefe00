"""Find and run nsys. Knows nothing of the analysis."""
