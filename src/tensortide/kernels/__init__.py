"""Compiled loops. They take arrays only, release the GIL and are cached on disk."""
