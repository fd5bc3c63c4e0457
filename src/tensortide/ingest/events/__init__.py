"""From the user's events to windows of tensor entries."""
