"""The examples of docs/python.md. torch_tests runs those that need PyTorch."""

import re

import pytest

from helpers import ROOT

PAGE = (ROOT / "docs/python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("place", [n for n, text in enumerate(EXAMPLES) if "torch" not in text])
def test_example(place):
    exec(EXAMPLES[place], {})


def test_the_cmake_lines_are_those_that_are_built():
    (lines,) = re.findall(r"```cmake\n(.*?)```", PAGE, re.DOTALL)
    assert lines in (ROOT / "python/tests/consumer/CMakeLists.txt").read_text()
