import numpy as np
import pytest

import gradscope as gs


@pytest.fixture(autouse=True)
def seeded():
    gs.manual_seed(0)


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.normal(size=shape)
