"""ONNX models, as docs/onnx.md describes. Only `Model` is public."""

from kb._install import require

require("onnx")

from kb.onnx.model import Model  # noqa: E402

__all__ = ["Model"]
