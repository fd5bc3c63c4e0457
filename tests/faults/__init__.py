"""The fault harness. From the repository's root: python -m tests.faults --faults 1000"""
