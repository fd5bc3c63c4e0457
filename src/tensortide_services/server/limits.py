"""The largest requests and answers. docs/limits.md lists them."""

MAX_BODY_BYTES = 2**20
MAX_QUESTIONS = 256
MAX_K = 1000
MAX_LISTED = 10_000
"""Ids in one list, and events in one frame."""
MAX_ANSWER_ROWS = 100_000
MAX_WAITING = 4096
"""Requests that wait their turn."""
