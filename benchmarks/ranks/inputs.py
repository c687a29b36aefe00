"""A folder of per-rank exports whose straggler is known."""

import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from ranks.jobs import MS, Job, slow

STRAGGLER = 21
STEPS, KERNELS = 1000, 8  # as many steps as a result lists, which is what fills the coordinator
SKEW_MS = 20


def built(folder: Path, ranks: int) -> list[Path]:
    """An NCCL job. Each host's clock is off by its own amount, so each must be aligned."""
    job = Job(2, STEPS, compute=slow([1], 40 * MS, 10 * MS), kernels=KERNELS)
    folder.mkdir()
    usual, late = (job.write(folder, rank, file="model{}") for rank in (0, 1))
    files = [folder / f"rank{rank}.sqlite" for rank in range(ranks)]
    noise = random.Random(0)
    for rank, file in enumerate(files):
        shutil.copyfile(late if rank == STRAGGLER else usual, file)
        with closing(sqlite3.connect(file)) as db, db:
            db.execute(
                "UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + ?",
                [noise.randint(-SKEW_MS * MS, SKEW_MS * MS)],
            )
    return files
