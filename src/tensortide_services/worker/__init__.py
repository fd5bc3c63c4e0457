"""Holds a share of each open window's events, and does the work on them once it closes."""
