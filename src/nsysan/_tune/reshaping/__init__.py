"""Edits that move statements. Each file's `make` adds them to a draft, or raises Unfit."""
