"""The training process makes each batch itself, then waits for its copy."""

from common import Job


def main() -> None:
    job = Job(__file__, __doc__)
    batches = iter(job.loader(workers=0))
    for _ in job.steps():
        with job.mark("get batch"):
            images, labels = next(batches)
        with job.mark("copy batch"):
            images = images.to(job.device)
            labels = labels.to(job.device)
        with job.mark("Compute"):
            job.train(images, labels)


if __name__ == "__main__":
    main()
