"""Results to text, JSON, CSV, HTML and Perfetto. No arithmetic on events."""
