"""Both kinds of error: no right rule fails, and no wrong one passes."""

import numpy as np
import pytest
import scipy.special

import gradscope as gs
from tests.checking.helpers import DEFAULT, FAST, normal, scaled_rule


def single(x):
    return x.astype(np.float32)


LAYERS = {
    "cube": (lambda x: x**3, lambda g, out, x: 3 * x * x * g),
    "log": (lambda x: np.log(abs(x)), lambda g, out, x: g / x),
    "reciprocal": (lambda x: 1 / x, lambda g, out, x: -g * out * out),
    "sin": (np.sin, lambda g, out, x: g * np.cos(x)),
    "relu": (lambda x: np.maximum(x, 0), lambda g, out, x: g * (x > 0)),
    "log of one plus": (lambda x: np.log(1 + abs(x)), lambda g, out, x: g * np.sign(x) / (1 + abs(x))),
    "norm": (np.linalg.norm, lambda g, out, x: g * x / out),
    "logsumexp": (scipy.special.logsumexp, lambda g, out, x: g * scipy.special.softmax(x)),
    "standardize": (
        lambda x: (x - x.mean()) / x.std(),
        lambda g, out, x: (g - g.mean() - out * (g * out).mean()) / x.std(),
    ),
    "faint": (lambda x: 1e-19 * x * x, lambda g, out, x: 2e-19 * x * g),
    "a float32 loss": (lambda x: float(np.sum(single(x) ** 2)), lambda g, out, x: 2 * x * g),
}
POINT = normal(12)
POINTS = {
    **{f"scale {scale:g}": POINT * scale for scale in (1e-9, 1, 1e6, 1e12)},
    "mixed": POINT * np.logspace(-9, 12, 12),
    "masked": np.where(np.arange(12) % 3, POINT, -1e9),
    "float32": single(POINT),
}


@pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("layer", LAYERS)
def test_right_rules_pass_and_wrong_ones_fail_at_any_scale(layer, point, config):
    forward, backward = LAYERS[layer]
    assert gs.gradcheck(forward, POINTS[point], config, backward=backward).status == "pass"
    for factor in (-1, 0.5):
        assert gs.gradcheck(forward, POINTS[point], config, backward=scaled_rule(backward, factor)).status == "fail"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("double_precision", [True, False])
def test_low_precision(dtype, double_precision):
    x, config = normal(30).astype(dtype), gs.GradCheckConfig(double_precision=double_precision)
    seen = set()

    def forward(x):
        seen.add(x.dtype)
        return np.tanh(x)

    assert gs.gradcheck(forward, x, config)
    assert seen == {np.dtype(np.float64 if double_precision else dtype)}
    assert gs.gradcheck(np.tanh, x, config, backward=lambda g, out, x: g * (1 - out)).status == "fail"


def test_float32_that_the_output_does_not_show():
    def forward(x):
        return np.pi * np.sin(single(x)).astype(float)

    assert gs.gradcheck(forward, normal(50), backward=lambda g, out, x: np.pi * g * np.cos(x))
    assert gs.gradcheck(forward, normal(50), backward=lambda g, out, x: 3 * g * np.cos(x)).status == "fail"


@pytest.mark.parametrize("scale", [1e-9, 1])
def test_a_float32_term_that_tiny_steps_cannot_see(scale):
    def forward(x):
        return x + np.tanh(single(x))

    assert gs.gradcheck(forward, POINT * scale, backward=lambda g, out, x: g * (2 - np.tanh(x) ** 2))
    assert not gs.gradcheck(forward, POINT * scale, backward=lambda g, out, x: g)


def test_a_small_error_passes_by_default_and_fails_when_precise():
    rule = scaled_rule(lambda g, out, x: g * out, 1.0002)
    assert gs.gradcheck(np.exp, normal(300), backward=rule)
    assert gs.gradcheck(np.exp, normal(300), gs.GradCheckConfig.precise(), backward=rule).status == "fail"


@pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
@pytest.mark.parametrize("row", [0, 1234, 4999])
@pytest.mark.parametrize("zeros", [False, True], ids=["smooth", "among kinks"])
def test_one_bad_row_among_thousands_is_found(row, zeros, config):
    x = normal((5000, 4))
    x[row] = abs(x[row])
    x[7::3, 1] *= not zeros

    def backward(g, out, x):
        gradient = g * (x > 0)
        gradient[row] *= 0.9
        return gradient

    (check,) = gs.gradcheck(lambda x: np.maximum(x, 0), x, config, backward=backward).failed
    assert check.worst_index[0] == row


@pytest.mark.parametrize("max_elements", [100, None])
def test_one_bad_element_of_a_loss_is_found(max_elements):
    def gradient(x):
        return np.where(np.arange(x.size) == 777, 1.01, 1) * np.cos(x)

    config = gs.GradCheckConfig(max_elements=max_elements)
    assert gs.gradcheck(lambda x: np.sin(x).sum(), normal(2000), config, grad=gradient).worst.worst_index == (777,)


@pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
def test_a_faint_input_does_not_hide_behind_a_strong_one(config):
    result = gs.gradcheck(
        lambda a, b: np.stack([a, 1e-19 * b]),
        (normal(3), normal(3, 1)),
        config,
        backward=lambda g, out, a, b: (g[0], -1e-19 * g[1]),
    )
    assert [check.name for check in result.failed] == ["b"]
    summed = gs.gradcheck(lambda a, b: a * a + 1e-19 * b, (1.0, 2.0), config, grad=lambda a, b: (2 * a, -1e-19))
    assert summed.status == "inconclusive"


@pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
@pytest.mark.parametrize("fn", [np.abs, np.sign, lambda x: np.maximum(x, 0), np.max, np.median, np.sort])
def test_nothing_but_kinks_is_inconclusive(fn, config):
    result = gs.gradcheck(fn, np.zeros(5), config)
    assert result.status == "inconclusive"
    assert "kink" in result.message


@pytest.mark.parametrize("size", [1, 100])
def test_kinks_are_set_aside_and_counted(size):
    x = np.tile([0.0, 1.0, -2.0, 0.0, 1e-9], size)
    config = gs.GradCheckConfig(max_elements=None)
    (check,) = gs.gradcheck(lambda x: np.maximum(x, 0), x, config, backward=lambda g, out, x: g * (x >= 0)).checks
    assert (check.status, check.checked, check.kinks) == ("pass", 3 * size, 2 * size)


def test_near_a_kink():
    assert gs.gradcheck(lambda x: np.abs(x - 1), 1 + np.array([1e-7, -1e-8, 3e-10])).worst.checked == 3


@pytest.mark.parametrize("offset", [1, 1e6, 1e12])
def test_a_kink_at_any_distance_is_no_failure(offset):
    x = np.append(np.logspace(-15, -1, 60), 1)
    assert not gs.gradcheck(lambda x: offset + abs(x).sum(), x, grad=np.sign).failed


def test_a_kink_under_strong_curvature_is_no_failure():
    result = gs.gradcheck(lambda x: 1e3 * x**2 + np.maximum(x, 0), 0.0, grad=lambda x: 0.0)
    assert result.status == "inconclusive"


def test_a_rule_that_is_wrong_only_at_a_smooth_zero_fails():
    result = gs.gradcheck(np.sin, np.array([0.0, 1.0]), backward=lambda g, out, x: g * np.cos(x) * (x != 0))
    assert result.worst.worst_index == (0,)
    assert result.status == "fail"


@pytest.mark.parametrize("fn", [lambda x: x**2, lambda x: x**3, lambda x: 1 + x**2, lambda x: 0 * x + 5, np.cos])
def test_a_true_zero_slope_passes(fn):
    assert gs.gradcheck(fn, np.zeros(3))


@pytest.mark.parametrize("scale", [1, 1e4, 1e12])
def test_a_staircase_does_not_fail(scale):
    assert not gs.gradcheck(np.floor, normal(20) * scale).failed


def test_a_missing_gradient_fails_where_the_output_rounds_to_a_whole_number():
    assert gs.gradcheck(np.cos, POINT * 1e-9, backward=lambda g, out, x: 0 * g).status == "fail"


def test_an_empty_output_is_inconclusive():
    assert gs.gradcheck(lambda x: x[:0], POINT).status == "inconclusive"


def test_a_gradient_that_is_zero_but_for_rounding_passes_beside_others():
    def normalized(x, bias):
        return (x + bias - np.mean(x + bias, axis=0)) ** 3

    assert gs.gradcheck(normalized, (normal((6, 3)), normal(3, 1)))


@pytest.mark.parametrize("factor", [1, -1])
def test_a_slope_lost_in_round_off_is_inconclusive(factor):
    result = gs.gradcheck(lambda x: 1e20 + x.sum(), normal(4), grad=lambda x: np.full(4, factor))
    assert result.status == "inconclusive"
    assert "round-off" in result.message


@pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
@pytest.mark.parametrize("fill", [-1e9, -1e30, -np.inf])
def test_masks(fill, config):
    mask, x = np.triu(np.full((6, 6), fill), 1), normal((6, 6))
    assert gs.gradcheck(lambda x: gs.nn.softmax(x + mask, axis=-1), x, config)
    assert gs.gradcheck(lambda x: x + mask, x, config)
    assert gs.gradcheck(lambda x: x + mask, x, config, backward=lambda g, out, x: 2 * g).status == "fail"


@pytest.mark.parametrize("fn", [np.log, np.sqrt, np.arccos, lambda x: np.log(1 - x)])
def test_close_to_the_edge_of_a_domain(fn):
    assert gs.gradcheck(fn, np.array([1e-12, 0.5, 1 - 1e-9])).worst.checked == 3


def test_on_the_edge_of_a_domain():
    (check,) = gs.gradcheck(np.sqrt, np.array([0.0, 1.0])).checks
    assert (check.status, check.checked, check.non_finite) == ("pass", 1, 1)


def test_a_function_that_raises_outside_its_domain():
    def root(x):
        if (x < 0).any():
            raise ValueError("negative")
        return x**1.5

    assert gs.gradcheck(root, np.array([0, 1e-9, 1]), backward=lambda g, out, x: 1.5 * g * x**0.5)


@pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
def test_a_nan_never_passes(config):
    x = np.array([-1.0, 1.0, 2.0])
    assert gs.gradcheck(np.sqrt, x, config).status == "inconclusive"
    assert gs.gradcheck(lambda x: np.sum(x) * np.nan, x, config).status == "inconclusive"
    assert gs.gradcheck(lambda x: np.sum(x) + np.inf, x, config).status == "inconclusive"
    assert gs.gradcheck(lambda x: np.where(x > 0, np.sqrt(x), 0), x, config).worst.pattern == "non_finite"
    one_nan = np.where(np.arange(5000) == 4321, np.nan, 1)
    assert gs.gradcheck(np.sum, normal(5000), config, grad=lambda x: one_nan).worst.worst_index == (4321,)


@pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
@pytest.mark.parametrize("dropped", [0.5, 0.03])
def test_a_random_function_is_inconclusive(dropped, config):
    rng = np.random.default_rng(0)
    result = gs.gradcheck(lambda x: x * (rng.random(x.shape) > dropped), normal(20), config)
    assert result.status == "inconclusive"
    assert "random" in result.message


@pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
def test_complex(config):
    z = normal(6) + 1j * normal(6, 1)
    assert gs.gradcheck(lambda z, x: (np.exp(z) * x, np.abs(z)), (z, normal(6, 2)), config)
    assert gs.gradcheck(np.exp, z, config, backward=lambda g, out, z: g * out.conj())
    assert gs.gradcheck(np.exp, z, config, backward=lambda g, out, z: g * out).status == "fail"
