"""Clients, topics, offsets and flow control. Nothing here knows of a service."""
