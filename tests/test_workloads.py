import numpy as np
import pytest

import gradscope as gs
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_matches_numpy_along_a_random_direction(name):
    f, build = WORKLOADS[name]
    arrays, data = build(dtype="float64")
    params = {key: gs.tensor(value, requires_grad=True) for key, value in arrays.items()}
    with gs.trace(params) as t:
        loss = f(np, params, data)
        loss.backward()
    rng = np.random.default_rng(0)
    direction = {key: rng.normal(size=value.shape) for key, value in arrays.items()}
    up, down = (f(np, {k: v + step * direction[k] for k, v in arrays.items()}, data) for step in (1e-8, -1e-8))
    assert loss.item() == pytest.approx(f(np, arrays, data), rel=1e-12)
    assert sum(np.vdot(gs.to_numpy(t.gradient(k)), d) for k, d in direction.items()) == pytest.approx(
        (up - down) / 2e-8, rel=1e-4
    )
    assert t.flow()["finite"].all()
