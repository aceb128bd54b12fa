"""What a plugin gives zoo, beside its task."""
