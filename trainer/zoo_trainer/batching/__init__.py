"""Which samples each step gets, and reading them."""
