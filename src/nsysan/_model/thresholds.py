"""The values that the docs state as policy. Others stand where they are used."""

VERDICT_SHARE = 0.03  # of the window, for a finding to be the verdict
LISTED_SHARE = 0.01  # for it to be listed
WORTHWHILE = 1.02  # the least gain of a row of the plan
LOSING = 0.995  # a change that gains less than this is a loss, and is not advised
WARM_UP_RATIO = 1.5  # a leading step is warm-up if it takes longer than so many usual ones

BULK_BYTES = 64 * 1024  # below this a read from the GPU is a scalar or a few
QUEUED_GAP_NS = 50_000  # a queued operation that starts within this is as prompt as GPUs get
STALL_PER_COPY = 2  # releasing a buffer takes at most about twice as long as copying it
# A stretch with so much file I/O is lost to it as a whole.
IO_SHARE = 0.1
MIN_IO_NS = 1_000_000
WRITING_SHARE = 0.1  # a gap that writes more is no input


CLOCK_SLACK_NS = 10_000  # the GPU's clock is only so well aligned with the host's
