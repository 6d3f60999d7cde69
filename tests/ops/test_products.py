"""Products at sizes that take the planned path, and their refusals."""

import tracemalloc

import numpy as np
import pytest

import gradscope as gs
from gradscope.errors import ArgumentError
from tests.oracle import assert_same_values, gradients, sample, scalarized


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bij,bkj->bik", [(3, 30, 31), (3, 32, 31)]),
        ("...ij,...jk", [(4, 1, 20, 21), (5, 21, 22)]),
        ("ij,jk,kl->li", [(20, 21), (21, 22), (22, 23)]),
        ("iij,jkl->ik", [(20, 20, 21), (21, 22, 23)]),
        ("bij,bjk->ik", [(1, 30, 31), (3, 31, 32)]),
    ],
)
def test_large_einsum_has_numpys_value_and_a_consistent_gradient(subscripts, shapes):
    _, fn, inputs = sample("", lambda *xs: np.einsum(subscripts, *xs), *shapes)
    assert_same_values(fn, inputs)
    loss = scalarized(fn)
    for position, grad in enumerate(gradients(loss, inputs)):
        # The loss is linear in each operand.
        direction = np.random.default_rng(position + 1).normal(size=grad.shape)
        assert np.sum(grad * direction) == pytest.approx(loss(*inputs[:position], direction, *inputs[position + 1 :]))


def test_planned_einsum_counts_booleans():
    total = np.einsum("ij,k->k", np.ones((3, 3), bool), gs.tensor(np.ones(2)), optimize=True)
    assert total.tolist() == [9, 9]


@pytest.mark.parametrize("product", [lambda w, x: x @ w, lambda w, x: w @ x.mT, lambda w, x: x @ w[None]])
def test_gradient_of_a_shared_weight_is_never_held_for_each_item_of_a_batch(product):
    batch = np.ones((200, 1, 100))
    weight = gs.tensor(np.ones((100, 100)), requires_grad=True, device="cpu")
    loss = np.sum(product(weight, batch))
    tracemalloc.start()
    loss.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(weight.grad, np.full((100, 100), 200.0))
    assert peak < len(batch) * weight.nbytes / 4


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.vecdot(x[:, :1], x),
        lambda x: np.linalg.outer(x, x),
        lambda x: np.linalg.cross(x, x),
        lambda x: np.linalg.multi_dot([x]),
        lambda x: np.linalg.multi_dot([x, x[0], x]),
        lambda x: np.einsum(x, [0, 52]),
    ],
)
def test_shapes_that_numpy_refuses_are_refused(call):
    with pytest.raises(ValueError):
        call(np.ones((2, 2)))
    with pytest.raises(ArgumentError):
        call(gs.tensor(np.ones((2, 2))))
