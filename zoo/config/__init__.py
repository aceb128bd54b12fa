"""A command's options, checked without torch."""
