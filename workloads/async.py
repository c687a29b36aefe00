"""Pinned batches and a non-blocking copy let the host run ahead of the GPU."""

from common import Job


def main() -> None:
    job = Job(__file__, __doc__)
    batches = iter(job.loader(workers=job.options.workers, pin_memory=True))
    for _ in job.steps():
        with job.mark("get batch"):
            images, labels = next(batches)
        with job.mark("copy batch"):
            images = images.to(job.device, non_blocking=True)
            labels = labels.to(job.device, non_blocking=True)
        with job.mark("Compute"):
            job.train(images, labels)


if __name__ == "__main__":
    main()
