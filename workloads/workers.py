"""DataLoader workers make the batches. The copy still blocks."""

from common import Job


def main() -> None:
    job = Job(__file__, __doc__)
    batches = iter(job.loader(workers=job.options.workers))
    for _ in job.steps():
        with job.mark("get batch"):
            images, labels = next(batches)
        with job.mark("copy batch"):
            # Rebinding drops the worker's shared memory, which this thread then has to unmap.
            images = images.to(job.device)
            labels = labels.to(job.device)
        with job.mark("Compute"):
            job.train(images, labels)


if __name__ == "__main__":
    main()
