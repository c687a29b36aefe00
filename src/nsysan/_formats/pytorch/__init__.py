"""The JSON trace of PyTorch Profiler (Kineto)."""
