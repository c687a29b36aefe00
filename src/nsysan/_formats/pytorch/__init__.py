"""The JSON trace of PyTorch Profiler (Kineto), plain or gzipped."""
