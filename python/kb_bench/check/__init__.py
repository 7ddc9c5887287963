"""Checks kb against outside oracles: ONNX's node tests, PyTorch and recorded traces."""
