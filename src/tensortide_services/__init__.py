"""The partitioner, worker and aggregator, and the command line."""
