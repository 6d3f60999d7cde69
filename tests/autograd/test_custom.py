import numpy as np
import pytest

import gradscope as gs
from tests.oracle import assert_matches_numpy, complex_normal


@pytest.fixture
def w():
    return gs.tensor([-1.0, 2.0], requires_grad=True)


def test_keywords_constants_and_none_pass_through(w):
    def scale(x, by, *, power):
        return x * by**power

    op = gs.custom_op(scale, lambda grad, out, x, by, *, power: (grad * by**power, None))
    with gs.trace() as t:
        y = op(w, np.array([2.0, 3.0]), power=2)
        np.sum(y).backward()
    assert (w.grad.tolist(), t.node(y).op) == ([4, 9], "scale")


def test_rules_that_edit_their_arguments_spoil_nothing(w):
    def forward(x):
        x[x < 0] = 0
        return x, {"mask": (x > 0) * 1.0}

    def backward(grad, cache):
        grad *= cache["mask"]
        cache["mask"] *= 7
        return grad

    with gs.trace() as t:
        y = gs.custom_op(forward, backward, cache=True)(w)
        np.sum(y).backward()
    assert (w.tolist(), t.gradient(y).tolist()) == ([-1, 2], [1, 1])
    assert w.grad.tolist() == gs.replay(t).gradient(w).tolist() == [0, 1]


def test_a_reused_output_buffer_is_copied(w):
    scratch = np.zeros(2)
    double = gs.custom_op(lambda x: np.multiply(x, 2, out=scratch), lambda grad, out, x: 2 * grad)
    first = double(w)
    double(first)
    assert first.tolist() == [-2, 4]


def test_complex_rules_use_pytorchs_convention():
    square = gs.custom_op(lambda z: z * z, lambda grad, out, z: grad * np.conj(2 * z))
    assert_matches_numpy(square, complex_normal(3))


def test_arguments_that_are_not_arrays_pass_through(w):
    op = gs.custom_op(
        lambda x, how, bias: getattr(np, how)(x), lambda grad, out, x, how, bias: (grad * out, None, None)
    )
    np.sum(op(w, "exp", None)).backward()
    assert w.grad.tolist() == np.exp([-1, 2]).tolist()


def test_a_tensor_keyword_that_needs_a_gradient_is_refused(w):
    op = gs.custom_op(lambda x, by: x * by, lambda grad, out, x, by: grad * by)
    with pytest.raises(TypeError, match="by"):
        op(w, by=w)


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda x: x, lambda g, out, x: (g, g), "'mine' returned 2 gradient.* 1 input"),
        (lambda x: x, lambda g, out, x: g[:1], r"'mine' returned shape \(1,\)"),
        (lambda x: x, lambda g, x: g, r"backward of 'mine' takes \(g, x\).*backward\(grad, out, \*arrays\)"),
        (lambda x, y: x, lambda g, out, x: g, r"forward of 'mine' takes \(x, y\)"),
        (lambda x: (x, x), lambda g, out, x: g, "'mine' must return one array"),
    ],
)
def test_a_broken_contract_names_the_op(w, forward, backward, message):
    with pytest.raises(gs.GradscopeError, match=message):
        np.sum(gs.custom_op(forward, backward, name="mine")(w)).backward()
