"""Events from files as people really have them."""
