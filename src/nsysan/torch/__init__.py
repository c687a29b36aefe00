"""Helpers for training code. Needs torch; nothing else in nsysan imports this package."""

from nsysan.torch._prefetcher import CudaPrefetcher

__all__ = ["CudaPrefetcher"]
