"""Solvers: each turns a batch of entries into a change of the state."""
