"""The SQLite export of Nsight Systems, 2020 onwards."""
