"""One process for each device."""
