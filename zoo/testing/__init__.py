"""The conformance kit. Importing it imports no torch, since every pytest session loads its fixtures."""

from zoo.testing.kit import CHECKS, Conformance, Finding, check, models_of

__all__ = ["CHECKS", "Conformance", "Finding", "check", "models_of"]
