"""What a stream expects of the windows to come."""
