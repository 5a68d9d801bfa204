import pytest

from tests.cloud.tap import empty


@pytest.fixture
def box(small_sandbox):
    """The module's sandbox, emptied again after the test."""
    yield small_sandbox
    empty(small_sandbox)
