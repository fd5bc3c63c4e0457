"""The default solvers for the Gaussian and Poisson losses, where absent cells are zero."""
