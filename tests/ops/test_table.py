"""Every op, through the samples in `samples/`: values, first and second derivatives, and precision."""

import numpy as np
import pytest

import gradscope as gs
import gradscope.ops.special
from gradscope.autograd.handle import node_of
from gradscope.autograd.propagation import plan
from gradscope.ops.registry import OPS
from tests.ops.table import SAMPLES
from tests.oracle import (
    assert_same_gradients,
    assert_same_values,
    complex_normal,
    gradients,
    leaves,
    outputs,
    scalarized,
)

every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
# Ops that only the engine applies. The tests of autograd and tracing cover them.
ENGINE_OPS = {"identity", "to", "debug_gradient_identity"}


def curved(sample):
    """A loss that makes the upstream gradient depend on the inputs, so that rules are differentiated in `g` too."""
    linear = scalarized(sample.fn)
    scale = 1 + abs(linear(*map(np.array, sample.inputs)))

    def loss(*inputs):
        value = linear(*inputs)
        return value * (1 + value / (4 * scale))

    return loss


def directions_for(inputs):
    directions = [np.asarray(complex_normal(x.shape, seed=11 + k)) for k, x in enumerate(inputs)]
    return [v if x.dtype.kind == "c" else v.real for x, v in zip(inputs, directions, strict=True)]


def hessian_times(loss, inputs, directions):
    every_input = tuple(range(len(inputs)))

    def slope(*inputs):
        grads = gs.grad(loss, every_input)(*inputs)
        return sum(np.sum(np.real(g * np.conj(v))) for g, v in zip(grads, directions, strict=True))

    return gs.grad(slope, every_input)(*inputs)


def narrowed(x, dtype):
    return x.astype(np.complex64 if x.dtype.kind == "c" else dtype)


def bits(x):
    return np.finfo(x.dtype).bits if hasattr(x, "dtype") and x.dtype.kind in "fc" else 0


def raw_shares(node, inputs):
    """What a node's own rule returns, before the engine casts it. An op with `expand` has none."""
    op, values, needs = node.op, [x.value for x in inputs], [x.needs_grad for x in inputs]
    params = {**node.params, "cache": inputs.cache} if op.caches else node.params
    arrays = np.ones_like(node.value), node.value, *values
    if op.joint:
        return op.joint(*arrays, needs=needs, **params)
    return [rule(*arrays, **params) for rule, needed in zip(op.rules, needs, strict=False) if rule and needed]


@every_sample
def test_value_and_dtype_are_numpys(sample):
    assert_same_values(sample.fn, sample.inputs)


@every_sample
def test_gradient_matches_finite_differences(sample):
    assert_same_gradients(sample.fn, sample.inputs)


@every_sample
def test_second_derivative_matches_differences_of_the_gradient(sample):
    loss, directions, step = curved(sample), directions_for(sample.inputs), 1e-6
    ahead, behind = (
        gradients(loss, [x + sign * step * v for x, v in zip(sample.inputs, directions, strict=True)])
        for sign in (1, -1)
    )
    for got, a, b in zip(hessian_times(loss, sample.inputs, directions), ahead, behind, strict=True):
        wanted = (a - b) / (2 * step)
        assert np.isfinite(got).all()
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5 * (1 + np.abs(a).max(initial=0)))


@every_sample
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_low_precision_is_kept_in_values_and_in_every_rule(sample):
    for dtype in (np.float32, np.float16):
        inputs = [narrowed(x, dtype) for x in sample.inputs]
        try:
            expected = outputs(sample.fn(*map(np.array, inputs)))
        except TypeError:
            continue  # NumPy itself has no such loop.
        results = outputs(sample.fn(*leaves(inputs)))
        assert [gs.to_numpy(x).dtype for x in results] == [np.asarray(x).dtype for x in expected]
        for result in filter(lambda x: getattr(x, "requires_grad", False), results):
            run = plan(node_of(result), None)
            for node, edges in zip(run.order, run.edges, strict=True):
                allowed = max(bits(x.value) for x in (node, *edges))
                assert all(bits(share) <= allowed for share in raw_shares(node, edges)), (node.op.name, dtype)


@every_sample
def test_single_precision_gradient_is_close_to_double(sample):
    loss, inputs = scalarized(sample.fn), [narrowed(x, np.float32) for x in sample.inputs]
    widened = [x.astype(wide.dtype) for x, wide in zip(inputs, sample.inputs, strict=True)]
    for got, wanted in zip(gradients(loss, inputs), gradients(loss, widened), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-3 * (1 + np.abs(wanted).max(initial=0)))


def test_every_op_has_a_sample():
    unseen = {name for name, op in OPS.items() if op.differentiable} - ENGINE_OPS
    unseen -= {name for name in ("matvec", "vecmat") if not hasattr(np, name)}
    # Some ops serve only inside rules, and appear when a gradient is itself recorded.
    for order in (0, 1):
        for sample in SAMPLES:
            if unseen:
                loss = scalarized(sample.fn)
                with gs.trace() as t:
                    (gs.grad(loss, tuple(range(len(sample.inputs)))) if order else loss)(*leaves(sample.inputs))
                unseen -= {node.op.name for node in t.recording.nodes}
    assert not unseen


def test_sample_names_are_unique():
    names = [sample.name for sample in SAMPLES]
    assert sorted({name for name in names if names.count(name) > 1}) == []
