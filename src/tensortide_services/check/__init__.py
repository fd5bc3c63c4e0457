"""`tensortide check`: whether the services would work with a configuration. It changes nothing."""
