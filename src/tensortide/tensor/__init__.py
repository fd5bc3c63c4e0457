"""A batch as a sparse tensor: its entries, grouped by slice and shared among partitions."""
