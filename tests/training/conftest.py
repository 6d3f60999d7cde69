import pytest

import gradscope as gs
from tests.training.models import Network


@pytest.fixture
def net():
    return Network()


@pytest.fixture
def debugger(net):
    return gs.GradientDebugger(net.params)
