"""The copy stream moves into an iterator, CudaPrefetcher, and the loop is plain again."""

import sys
from pathlib import Path

from common import Job

# The Python that has torch need not have nsysan installed: fall back on this checkout.
sys.path.append(str(Path(__file__).resolve().parents[1] / "src"))

from nsysan.torch import CudaPrefetcher


def main() -> None:
    job = Job(__file__, __doc__)
    loader = job.loader(workers=job.options.workers, pin_memory=True)
    batches = iter(CudaPrefetcher(loader, job.device))
    for _ in job.steps():
        with job.mark("get batch"):  # the prefetcher marks its own "copy batch" in here
            images, labels = next(batches)
        with job.mark("Compute"):
            job.train(images, labels)


if __name__ == "__main__":
    main()
