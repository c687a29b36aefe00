"""Looks closely at a few warm-up steps. It only observes: no operator runs differently."""
