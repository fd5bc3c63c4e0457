"""Turns the events topic into closed windows for the aggregator and blocks for the workers."""
