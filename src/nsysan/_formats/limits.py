"""What a trace may ask of the reader. docs/inputs.md lists these for users."""

MIB = 2**20

MAX_SPAN_NS = 2**51  # 26 days; keeps sums over threads and devices inside int64
MAX_COPY_BYTES = 2**40
MAX_SQLITE_VALUE = 16 * MIB
MAX_JSON_VALUE = 16 * MIB  # one event, or what precedes or follows them all

MAX_UNPACKED_BYTES = 64 * 2**30
MAX_PACKING_RATIO = 200  # real traces shrink 4 to 40 times
MAX_BLOCKS = 2**31 - 1  # a larger grid counts as this
