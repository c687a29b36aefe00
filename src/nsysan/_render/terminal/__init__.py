"""A view for each command. Each leads with the answer, in words, within 100 columns."""
