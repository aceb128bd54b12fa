"""Looking at what is installed, and inside models, runs and data."""
