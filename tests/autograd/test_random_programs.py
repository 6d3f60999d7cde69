import numpy as np
from hypothesis import HealthCheck, given, settings

import gradscope as gs
from tests.autograd.programs import INPUTS, as_function, programs
from tests.oracle import assert_same_values, gradients, leaves, scalarized

seeded = settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
DIRECTIONS = [np.random.default_rng(0).normal(size=x.shape) for x in INPUTS]


def slope(function, step=1e-6):
    """NumPy's central difference along `DIRECTIONS`."""
    ends = [function(*(x + sign * step * d for x, d in zip(INPUTS, DIRECTIONS, strict=True))) for sign in (1, -1)]
    return (ends[0] - ends[1]) / (2 * step)


def along_directions(grads):
    return sum(np.sum(g * d) for g, d in zip(grads, DIRECTIONS, strict=True))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@seeded
@given(programs)
def test_values_and_gradients_are_numpys(program):
    function = as_function(program)
    assert_same_values(function, INPUTS)
    loss = scalarized(function)
    assert_close(along_directions(gradients(loss, INPUTS)), slope(loss))


@seeded
@given(programs)
def test_values_are_numpys_without_gradients(program):
    function = as_function(program)
    with gs.no_grad():
        assert_same_values(function, INPUTS)


@seeded
@given(programs)
def test_second_derivatives_match_finite_differences(program):
    loss = scalarized(as_function(program))

    def first(a, b):
        return along_directions(gs.grad(lambda a, b: loss(a, b) + np.sum(a * a), argnums=(0, 1))(a, b))

    assert_close(gs.to_numpy(first(*leaves(INPUTS))), slope(lambda a, b: loss(a, b) + np.sum(a * a)))
    assert_close(along_directions(gradients(first, INPUTS)), slope(first))


@seeded
@given(programs)
def test_a_trace_keeps_every_version_through_later_writes_and_replay(program):
    def run(*inputs):
        reads = []
        variables = as_function(program, lambda machine: reads.append(-machine.pick()))(*inputs)
        return scalarized(lambda: [*variables, *reads])(), variables, reads

    inputs = leaves(INPUTS)
    with gs.trace(inputs) as t:
        loss, variables, reads = run(*inputs)
        loss.backward()
    nodes = range(len(t.graph))
    before = {i: np.array(t.gradient(i)) for i in t.flow()["node"].tolist()}
    values = [np.array(t.value(i)) for i in nodes]

    for x in variables[:2]:
        x[...] = 7
    for x in inputs:
        x.data -= 1
    replayed = gs.replay(t)

    for read, wanted in zip(reads, run(*INPUTS)[2], strict=True):
        assert_close(t.value(t.node(read).inputs[0]), -wanted)
    for trace in (t, replayed):
        assert all(np.array_equal(trace.value(i), values[i]) for i in nodes)
        assert all(np.array_equal(trace.gradient(i), g) for i, g in before.items())

    assert_close(along_directions([t.gradient(x) for x in inputs]), slope(lambda *arrays: run(*arrays)[0]))
