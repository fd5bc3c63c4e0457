"""Kafka, Redis and the services on this machine's loopback, for the demo, tests and benchmarks."""
