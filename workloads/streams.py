"""Batch N+1 is copied on a copy stream while batch N runs on a compute stream."""

import torch
from common import Job


def main() -> None:
    job = Job(__file__, __doc__)
    batches = iter(job.loader(workers=job.options.workers, pin_memory=True))
    backend = torch.cuda if job.cuda else torch.cpu  # whose streams do nothing
    copy_stream, compute_stream = backend.Stream(), backend.Stream()

    def start_copy() -> tuple[torch.Tensor, torch.Tensor]:
        with job.mark("get batch"):
            images, labels = next(batches)
        with job.mark("copy batch"), backend.stream(copy_stream):
            images = images.to(job.device, non_blocking=True)
            labels = labels.to(job.device, non_blocking=True)
        return images, labels

    upcoming = start_copy()
    for _ in job.steps():
        images, labels = upcoming
        compute_stream.wait_stream(copy_stream)  # before the next copy joins that stream
        if job.cuda:
            # Or a later copy could take this memory while queued kernels have yet to read it.
            images.record_stream(compute_stream)
            labels.record_stream(compute_stream)
        upcoming = start_copy()
        with job.mark("Compute"), backend.stream(compute_stream):
            job.train(images, labels)


if __name__ == "__main__":
    main()
