"""What a model gives the trainer, and what the trainer tells trackers."""
