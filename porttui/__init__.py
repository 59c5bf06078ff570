"""Port a PyTorch or ONNX model to MAX, one op at a time. Every submodule is private."""

__version__ = "0.1.0"
