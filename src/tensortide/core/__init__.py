"""Definitions that every layer shares: settings, limits, losses and the calendar."""
