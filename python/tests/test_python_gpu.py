"""The Python package's way to a GPU, against the mock driver of unittests/Cuda."""

import os
import subprocess
import sys

import pytest

from helpers import BUILD, ROOT

MOCK = BUILD / "mock" / "libcuda.so.1"


@pytest.mark.skipif(not MOCK.exists(), reason="the mock driver was not built")
def test_scenes_on_the_mock_driver():
    """A process keeps the first driver that it finds, so they need one of their own."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "python/tests/mock_gpu/scenes.py"],
        cwd=ROOT,
        env={**os.environ, "KB_CUDA_DRIVER": str(MOCK)},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
