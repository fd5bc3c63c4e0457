"""What every service has around its loop: health, metrics, logs, leases and restarts."""
