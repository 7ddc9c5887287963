"""Fixtures for every test. The plain functions that tests share are in helpers.py."""

import gc
from importlib.util import find_spec

import pytest

pytest.register_assert_rewrite("helpers")

from helpers import DATA  # noqa: E402

collect_ignore = [] if find_spec("torch") else ["torch_tests"]


@pytest.fixture(autouse=True)
def private_database(tmp_path, monkeypatch):
    """Keep each test away from the user's stored results, and from other tests'."""
    monkeypatch.setenv("KB_DB", str(tmp_path / "kb-tuning.sqlite"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "kb-cache"))


@pytest.fixture
def no_collector():
    """What only a cycle of references holds then stays alive."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def data():
    """The folder of public data. A test that asks for it is skipped without it."""
    if not DATA.is_dir():
        pytest.skip(f"no public data at {DATA}; set KB_DATA")
    return DATA
