"""What a port is compared with and falls back on: PyTorch, onnxruntime and the original program."""
