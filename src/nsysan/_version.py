"""Kept in the source, so that it is known where nsysan runs without being installed."""

VERSION = "0.1.0"
