"""Computes partials of the blocks that it is sent."""
