"""zoo against timm, Lightning and plain PyTorch. docs/benchmarks.md gives the method."""
