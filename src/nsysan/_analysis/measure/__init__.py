"""What the GPU did, and when: the window, steps, budget, overlap, kernels and ranges."""
