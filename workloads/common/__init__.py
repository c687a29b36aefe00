"""What the five workloads share: flags, data, model, ranges and timing."""

from common.job import Job

__all__ = ["Job"]
