"""The backend's stages lead back to the model's own lines."""

import torch
from backend_helpers import fresh_compiler  # noqa: F401


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)

    def forward(self, x):
        return self.layer(x).relu()


def test_dump_has_the_line_outside_pytorch(tmp_path):
    options = {"dump": str(tmp_path), "line_info": True}
    with torch.no_grad():
        torch.compile(Model(), backend="kb", options=options)(torch.randn(8, 8))
    line = Model.forward.__code__.co_firstlineno + 1
    assert f'"{__file__}":{line}:' in (tmp_path / "program0" / "0-op.mlir").read_text()
    ptx = (tmp_path / "program0" / "5-ptx.ptx").read_text()
    assert ".entry kb_addmm_relu_8x8x8" in ptx
    assert "linear.py" not in ptx


def test_added_passes_run(capfd):
    model = torch.compile(Model(), backend="kb", options={"after": "kb=print-ir{label=mine}"})
    with torch.no_grad():
        model(torch.randn(8, 8))
    assert "IR Dump mine" in capfd.readouterr().err
