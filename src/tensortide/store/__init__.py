"""Keeping a model's state in Redis or in a file. Nothing here knows a solver."""
