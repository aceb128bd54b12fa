"""From options and weights to a task that is ready to run."""
