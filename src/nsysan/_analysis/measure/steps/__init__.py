"""Find the steps of a training loop: by their ranges, else by the kernel sequence."""
