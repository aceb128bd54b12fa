"""`zoo export`."""
