"""A distributed job. Each rank is boiled down to a `Profile`; the rest sees only those."""
