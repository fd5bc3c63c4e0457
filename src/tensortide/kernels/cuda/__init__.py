"""GPU kernels. Each loops over numbered jobs, so that a grid of any size does them all."""
