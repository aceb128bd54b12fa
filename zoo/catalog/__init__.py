"""The models, data sources, losses and hooks that can be named."""
