import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory.db"


@pytest.fixture
def address(path):
    return f"sqlite:///{path}"
