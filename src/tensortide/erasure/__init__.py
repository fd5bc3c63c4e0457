"""Removing ids from a model, on request or once they have been silent for long."""
