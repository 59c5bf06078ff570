"""The screen. It draws what jobs publish, and imports neither torch, onnx nor max."""
