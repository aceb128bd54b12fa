"""Loading weights from any tool into any task."""
