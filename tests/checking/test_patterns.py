import numpy as np
import pytest

import gradscope as gs
from tests.checking.helpers import DEFAULT, FAST, normal

W, TOKENS = normal((5, 5), 1), np.array([0, 3, 3, 1, 0, 3])


def overwriting(g, out, table):
    gradient = np.zeros_like(table)
    gradient[TOKENS] += g
    return gradient


MISTAKES = [
    ("sign", np.cos, lambda g, out, x: g * np.sin(x)),
    ("factor", np.square, lambda g, out, x: g * x),
    ("transposed", np.transpose, lambda g, out, x: g),
    ("transposed", lambda x: x @ W, lambda g, out, x: g @ W),
    ("reversed", lambda x: x[::-1], lambda g, out, x: g),
    ("repeated_indices", lambda table: table[TOKENS], overwriting),
    ("missing", np.exp, lambda g, out, x: None),
    ("missing", lambda x: np.maximum(x, 0.1 * x), lambda g, out, x: g * (x > 0)),
    ("spurious", lambda x: np.maximum(x, 0), lambda g, out, x: g),
    ("spurious", np.round, lambda g, out, x: g),
    ("offset", lambda x: x - x.mean(), lambda g, out, x: g),
    ("ignores_upstream", np.exp, lambda g, out, x: out),
    ("ignores_upstream", lambda x: np.sum(x * x), lambda g, out, x: 2 * x),
    ("non_finite", np.exp, lambda g, out, x: g * np.nan),
    (None, np.tanh, lambda g, out, x: g * (1 - out)),
]


@pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
@pytest.mark.parametrize(("pattern", "forward", "backward"), MISTAKES, ids=[str(row[0]) for row in MISTAKES])
def test_the_mistake_is_named(pattern, forward, backward, config):
    (check,) = gs.gradcheck(forward, normal((5, 5)), config, backward=backward).failed
    assert check.pattern == pattern
    assert check.fix


def test_a_factor_that_is_the_batch_size():
    (check,) = gs.gradcheck(np.mean, normal((8, 3)), grad=np.ones_like).failed
    assert check.factor == pytest.approx(24)
    assert "mean" in check.fix


def test_a_reshape_in_place_of_a_transpose():
    result = gs.gradcheck(np.transpose, normal((3, 4)), backward=lambda g, out, x: g.reshape(x.shape))
    assert result.worst.pattern == "transposed"


def test_repeated_indices_inside_a_loss_are_suspected():
    def weighted(table):
        weights = np.arange(1.0, 7)[:, None]
        return np.sum(weights * table[TOKENS] ** 2), overwriting(2 * weights * table[TOKENS], None, table)

    (check,) = gs.gradcheck(weighted, normal((5, 5)), grad=True).failed
    assert "right for others" in check.message
    assert "np.add.at" in check.fix


def test_swapped_gradients():
    result = gs.gradcheck(np.multiply, (normal(4), normal(4, 1)), backward=lambda g, out, a, b: (g * a, g * b))
    assert [check.pattern for check in result.failed] == ["swapped", "swapped"]


def test_a_conjugate():
    z = normal(4) + 1j * normal(4, 1)
    assert gs.gradcheck(lambda z: np.sum(abs(z) ** 2), z, grad=lambda z: 2 * z.conj()).worst.pattern == "conjugate"
