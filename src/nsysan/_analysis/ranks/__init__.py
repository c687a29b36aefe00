"""A distributed job. Each rank is boiled down to a `RankSummary`; the rest sees only those."""
