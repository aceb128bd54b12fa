"""Validation, the choice of the best weights, and the head fit."""
