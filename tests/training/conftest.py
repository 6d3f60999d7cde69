import pytest

from tests.training.models import Network


@pytest.fixture
def net():
    return Network()
