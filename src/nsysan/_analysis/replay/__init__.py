"""Predict a fix by replaying the dependencies of the trace with that fix applied."""
