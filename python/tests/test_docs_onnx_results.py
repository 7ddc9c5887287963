"""The commands and examples of docs/onnx.md and docs/results.md run as they are written."""

import shlex

import onnx
import pytest

from helpers import CASES, kb_run
from manual import blocks, commands
from onnx_models import cnn
from results_helpers import kb


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases").symlink_to(CASES)
    onnx.save(cnn()[0], "model.onnx")


@pytest.mark.parametrize(
    ("page", "written"),
    [("onnx.md", "net/model.kb.safetensors"), ("results.md", "after/report.html")],
)
def test_commands(tmp_path, capsys, page, written):
    for line in commands(page):
        tool, *args = shlex.split(line)
        assert (kb(capsys, *args)[0] if tool == "kb" else kb_run(*args).returncode) == 0, line
    assert (tmp_path / written).is_file()


def test_python_example():
    names = {}
    exec(*blocks("onnx.md", "python"), names)
    assert names["scores"].sum(axis=1) == pytest.approx([1, 1])
