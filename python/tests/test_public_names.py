"""What the package promises to keep. A name enters these lists only on purpose."""

import ast

import pytest

import kb
from helpers import ROOT, kb_run
from results_helpers import kb as kb_command

PUBLIC = {
    "kb": """Benchmark Buffer Error FaultError Graph InternalError InvalidError Launch
        NotInstalledError Operator OperatorOptions Options OutOfMemoryError Parameter Program
        RecompileWarning Signature Size SizeRange TensorSpec UnsupportedError Value bench compile
        define infer operators ops tool_path""",
    "kb/bench": "Benchmark Input Kernel Skip cases",
    "kb/onnx": "Model",
    "kb/torch": "FallbackWarning Report SlowKernel backend export observe slowest",
}


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names(package):
    """It reads the source, since this Python may lack PyTorch."""
    tree = ast.parse((ROOT / "python" / package / "__init__.py").read_text())
    (names,) = (
        ast.literal_eval(node.value)
        for node in tree.body
        if isinstance(node, ast.Assign) and node.targets[0].id == "__all__"
    )
    assert names == PUBLIC[package].split()


def test_the_command_has_the_version_of_the_tools(capsys):
    status, out, _ = kb_command(capsys, "--version")
    assert (status, out) == (0, f"kb {kb.__version__}\n")
    assert kb_run("--version").stdout.startswith(out.strip())
