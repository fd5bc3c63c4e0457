"""Scoring models on each window before they learn it, beside simple baselines."""
