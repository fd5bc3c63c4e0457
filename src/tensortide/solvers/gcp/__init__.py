"""OnlineGCP, and the default solvers for losses other than Gaussian and Poisson."""
