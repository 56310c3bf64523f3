"""The ready hooks, one job to a file."""
