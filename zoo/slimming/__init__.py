"""`zoo slim`."""
