"""A window whose entries are spread over shards, and the messages between them and its owner."""
