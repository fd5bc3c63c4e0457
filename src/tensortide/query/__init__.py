"""Answers by the user's own ids, from a state. Needs no compiled code and no server."""
