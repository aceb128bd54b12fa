"""Pruning and distillation, for any task."""
