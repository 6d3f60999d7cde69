"""What the sample table cannot show of reductions: integers, `out=`, bad arguments and the nodes recorded."""

import numpy as np
import pytest

import gradscope as gs
from tests.oracle import assert_matches_numpy

VALUES = np.array([[3, 1, 2], [0, 5, 5]])
WHERE = np.array([True, False, True])
CALLS = {
    **{f.__name__: f for f in (np.sum, np.prod, np.mean, np.var, np.std, np.max, np.median, np.cumsum, np.sort)},
    **{f.__name__: f for f in (np.nansum, np.nanmean, np.nanstd, np.nanmin, np.nancumprod, np.average, np.round)},
    "percentile": lambda x: np.percentile(x.astype(np.uint8), 30, axis=1),
    "clip": lambda x: np.clip(x, 1, 2.5),
    "sum dtype": lambda x: x.sum(dtype=np.int8),
    "mean dtype": lambda x: x.mean(0, np.float32),
    "sum initial": lambda x: x.sum(initial=2),
    "max where": lambda x: x.max(1, where=WHERE, initial=1),
    "mean where": lambda x: x.mean(1, where=WHERE),
}


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, bool])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_integers_and_booleans_give_numpys_answer(call, dtype):
    x = VALUES.astype(dtype)
    np.testing.assert_allclose(gs.to_numpy(call(gs.tensor(x))), np.asarray(call(x)), strict=True)


@pytest.mark.parametrize("reduce", [np.sum, np.mean, np.cumsum, np.add.reduce])
def test_an_integer_result_needs_no_gradient(reduce):
    result = reduce(gs.tensor([1.5, 2.5], requires_grad=True), dtype=int)
    assert not result.requires_grad
    np.testing.assert_array_equal(result.numpy(), reduce(np.array([1.5, 2.5]), dtype=int), strict=True)


@pytest.mark.parametrize("reduce", [np.sum, np.max, np.std, np.median, np.nanmean, np.ptp, np.multiply.reduce])
def test_out_receives_the_result_and_its_gradient(reduce):
    def fn(x):
        buffer = np.zeros_like(x)
        reduce(x, axis=0, out=buffer[1])
        return buffer

    assert_matches_numpy(fn, (3, 2))


def test_initial_may_need_a_gradient():
    x, start = gs.tensor([2.0, 3.0], requires_grad=True), gs.tensor(5.0, requires_grad=True)
    np.prod(x, initial=start).backward()
    assert (x.grad.tolist(), start.grad) == ([15, 10], 6)


@pytest.mark.parametrize("reduce", [np.sum, np.mean, np.std])
def test_a_mask_may_be_reused_before_backward(reduce):
    x, mask = gs.tensor([1.0, 2.0, 4.0], requires_grad=True), WHERE.copy()
    result = reduce(x, where=mask)
    mask[:] = True
    result.backward()
    assert (x.grad != 0).tolist() == WHERE.tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.sum(2),
        lambda x: x.mean((0, 0)),
        lambda x: x.std(-3),
        lambda x: x.cumsum(2),
        lambda x: x[:0].max(),
        lambda x: x.max(where=WHERE),
        lambda x: x.sum(where=np.ones(3)),
        lambda x: x.sum(where=np.ones((4, 2, 3), bool)),
        lambda x: np.var(x, ddof=1, correction=1),
        lambda x: np.average(x, weights=[1, 2, 3]),
        lambda x: np.average(x, 0, [1, 2, 3]),
        lambda x: np.average(x, 0, [1, -1]),
        lambda x: np.quantile(x, 1.5),
        lambda x: np.quantile(x, 0.5, method="mode"),
        lambda x: np.partition(x, 3),
        lambda x: np.sort(x, order="field"),
        lambda x: np.subtract.reduce(x, axis=None),
        lambda x: np.subtract.reduce(x[:0]),
        lambda x: np.add.accumulate(x, axis=None),
        lambda x: np.add.reduceat(x, [0, 2]),
        lambda x: np.hypot.reduceat(x, [-1]),
        lambda x: np.multiply.at(x * 1, [2], 2),
        lambda x: np.select([x > 1], [x, x]),
        lambda x: np.select([x], [x]),
        lambda x: np.where(x > 1, x),
    ],
)
def test_what_numpy_rejects_raises_the_same_type_of_error(call):
    with pytest.raises((ValueError, TypeError, IndexError, ZeroDivisionError)) as numpys:
        call(VALUES.astype(float))
    with pytest.raises(numpys.type):
        call(gs.tensor(VALUES, dtype=float, requires_grad=True))


@pytest.mark.parametrize("name", ["std", "nanvar", "ptp", "median", "cumprod", "sort", "sinc", "nan_to_num", "round"])
def test_one_call_is_one_node_with_its_name(name):
    x = gs.tensor(VALUES, dtype=float, requires_grad=True)
    with gs.trace() as t:
        result = getattr(np, name)(x[0])
    assert [node.op.name for node in t.recording.nodes] == ["leaf", "getitem", name]
    assert result.requires_grad


def test_power_reduces_over_every_element():
    x = gs.tensor([2.0, 3.0, 2.0], requires_grad=True)
    result = np.power.reduce(x)
    result.backward()
    assert result.item() == 64
    np.testing.assert_allclose(x.grad, [192, 128 * np.log(2), 192 * np.log(2)])


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "std"])
@pytest.mark.parametrize(("axis", "keepdims"), [(-1, False), (1, True), ((3, 1), False), ((1, -1), True)])
@pytest.mark.parametrize("order", "CF")
def test_many_short_reductions_give_numpys_answer(name, axis, keepdims, order):
    x = np.random.default_rng(0).normal(size=(40, 2, 30, 3)).astype(np.float32, order=order)
    x[3, 1, 4, 1] = np.nan
    result, expected = (getattr(np, name)(a, axis, keepdims=keepdims) for a in (gs.tensor(x), x))
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-5, strict=True)


def test_max_pooling_splits_ties_in_each_window():
    x = gs.tensor(np.tile([[1.0, 1.0], [0.0, 1.0]], (40, 40)), requires_grad=True)
    x.reshape(40, 2, 40, 2).max(axis=(1, 3)).sum().backward()
    np.testing.assert_allclose(x.grad, x.numpy() / 3)
