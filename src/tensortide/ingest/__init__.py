"""From messages and files to windows of numbered entries."""
