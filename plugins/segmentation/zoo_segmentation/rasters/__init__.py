"""Reading windows of TIFFs and ordinary pictures, and writing maps of classes."""
