"""The trackers that follow a run."""
