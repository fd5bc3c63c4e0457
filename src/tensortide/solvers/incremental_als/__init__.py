"""Incremental ALS: the default method for the Gaussian loss, where absent cells are zero."""
