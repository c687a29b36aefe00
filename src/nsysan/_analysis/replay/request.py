"""What to predict, checked before any file is read."""

from dataclasses import dataclass

from nsysan._errors import NsysanError

# The easiest first.
FIXES = (
    "loader_workers",
    "pinned_async_copy",
    "keep_allocator_cache",
    "remove_sync",
    "copy_stream",
    "async_d2h_copy",
    "remove_blocking_io",
    "remove_host_work",
    "cuda_graph",
)
_MOST = 10_000


@dataclass(frozen=True)
class Request:
    fixes: tuple[str, ...] = ()
    workers: int | None = None
    pinned_bandwidth: float | None = None  # GB/s
    kernel_speedup: float = 1.0

    def __post_init__(self) -> None:
        for fix in self.fixes:
            if fix not in FIXES:
                raise NsysanError(f"There is no fix {fix!r}. Choose from: {', '.join(FIXES)}.")
        limits = [
            ("--workers", self.workers, 1),
            ("--pinned-bandwidth (in GB/s)", self.pinned_bandwidth, 0.01),
            ("--kernel-speedup", self.kernel_speedup, 0.01),
        ]
        for flag, value, least in limits:
            if value is not None and not least <= value <= _MOST:
                raise NsysanError(f"{flag} must be from {least} to {_MOST}, not {value}.")
        if not self.all_fixes and self.kernel_speedup == 1:
            raise NsysanError(
                f"Say what to change: --kernel-speedup X, or --fix with any of {', '.join(FIXES)}. "
                "`nsysan diagnose` chooses fixes itself."
            )

    @property
    def all_fixes(self) -> tuple[str, ...]:
        """A number of workers implies their fix."""
        return tuple(dict.fromkeys([*self.fixes, *["loader_workers"] * (self.workers is not None)]))
