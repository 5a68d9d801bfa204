import pytest

from tests.hardening.world import built


@pytest.fixture(scope="session")
def world(lab):
    with built(lab) as ready:
        yield ready
