"""Helpers for training code. Needs torch; nothing else in nsysan imports this package."""

from nsysan.torch._background_saver import BackgroundSaver
from nsysan.torch._decoded import decoded
from nsysan.torch._graphed_on_gpu import graphed_on_gpu
from nsysan.torch._graphed_step import GraphedStep
from nsysan.torch._kept_cache import KeptCache
from nsysan.torch._late_download import LateDownload
from nsysan.torch._on_device import on_device
from nsysan.torch._prefetcher import CudaPrefetcher

__all__ = [
    "BackgroundSaver",
    "CudaPrefetcher",
    "GraphedStep",
    "KeptCache",
    "LateDownload",
    "decoded",
    "graphed_on_gpu",
    "on_device",
]
