"""A model as one HTML page that needs nothing else."""
