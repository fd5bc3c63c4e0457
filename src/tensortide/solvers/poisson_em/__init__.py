"""Incremental EM: the default method for the Poisson loss, where absent cells are zero."""
