"""A task as a function of tensors, which can be traced, measured or replaced by an ONNX file."""
