"""The errors that the command line turns into a message and an exit code."""


class NsysanError(Exception):
    """Bad usage or unusable input. The message names the cause and the next step."""


class ProgramError(NsysanError):
    """The profiled program failed."""
