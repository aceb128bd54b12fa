"""zoo against timm, Lightning and plain PyTorch. docs/results.md gives the method."""
