"""The search for better components, which incremental ALS and Poisson EM share."""
