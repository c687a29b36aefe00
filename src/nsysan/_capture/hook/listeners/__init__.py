"""What the patches tell: the capture under a profiler, and the parts of a trial without one."""
