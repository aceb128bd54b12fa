"""What all of zoo may use, and that knows nothing of models."""
