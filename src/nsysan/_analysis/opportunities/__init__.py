"""A file for each setting that would shorten the kernels: its evidence, advice and replay edit."""
