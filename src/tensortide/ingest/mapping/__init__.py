"""The filter, the derived fields and the list to explode, for every source of records."""
