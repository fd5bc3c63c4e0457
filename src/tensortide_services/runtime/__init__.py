"""What a service has around its loop: inbox, outbox, health, metrics, logs, lease and restarts."""
