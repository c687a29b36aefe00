"""`python provoke.py TRAP hit|miss` runs one of the programs."""

import sys

import one_process  # noqa: F401
import two_ranks  # noqa: F401
from parts import PROGRAMS

PROGRAMS[sys.argv[1]][0](sys.argv[2] == "hit")
