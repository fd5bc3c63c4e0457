"""Runs the solver on each window and commits the model to Redis."""
