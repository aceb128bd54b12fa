"""`zoo plugin new`, and its templates."""
