"""Devices, ranks, signals and random generators."""
