"""The configuration that the command line and the services share."""
