"""What a stream learns in order to recommend."""
