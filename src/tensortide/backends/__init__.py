"""Where a solver's passes over the entries run: on this CPU, on Kafka workers or on a GPU."""
