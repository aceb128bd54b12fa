"""`zoo predict` and `zoo eval`."""
