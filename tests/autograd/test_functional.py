from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import gradscope as gs

X = np.array([0.5, -1.0, 2.0])


def rosenbrock(x, steepness=100.0):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_derivatives_match_scipys_closed_forms():
    value, gradient = gs.value_and_grad(rosenbrock)(X)
    assert type(value) is np.float64 and type(gradient) is np.ndarray
    assert_allclose(value, optimize.rosen(X))
    assert_allclose(gradient, optimize.rosen_der(X))
    assert_allclose(gs.hessian(rosenbrock)(X), optimize.rosen_hess(X))
    assert_allclose(gs.hvp(rosenbrock)(X, [1, 2, 3]), optimize.rosen_hess_prod(X, np.array([1.0, 2, 3])))


@pytest.mark.parametrize(
    ("method", "extra"),
    [
        ("BFGS", {}),
        ("L-BFGS-B", {}),
        ("Newton-CG", {"hessp": gs.hvp(rosenbrock)}),
        ("trust-exact", {"hess": gs.hessian(rosenbrock)}),
    ],
)
def test_plugs_into_minimize(method, extra):
    found = optimize.minimize(gs.value_and_grad(rosenbrock), X, (10.0,), method, jac=True, **extra)
    assert_allclose(found.x, 1, atol=1e-3)


def test_gradients_take_the_structure_and_dtype_of_the_arguments():
    Pair = namedtuple("Pair", "a b")
    params = OrderedDict(w=[X.astype(np.float32), Pair(2.0, None)], unused=np.ones((2, 2)))
    gradient, scale = gs.grad(lambda p, n, s: np.sum(p["w"][0]) * p["w"][1].a * s * n, (0, -1))(params, 2, 3.0)
    assert type(gradient) is OrderedDict and gradient["w"][1] == Pair(9.0, None) and scale == 6
    assert_array_equal(gradient["w"][0], np.full(3, 12, np.float32), strict=True)
    assert_array_equal(gradient["unused"], np.zeros((2, 2)))


def test_arguments_and_results_are_writable_copies():
    def overwrite(x):
        x[0] = 3 * x[1]
        x *= 2
        return np.sum(x)

    x = X.copy()
    assert_array_equal(gs.grad(overwrite)(x), [0, 8, 2])
    assert_array_equal(x, X)
    first, second = gs.grad(lambda a, b: np.sum(a + b), (0, 1))(X, X)
    first += 1
    assert_array_equal(second, np.ones(3))


def test_nesting_does_not_confuse_perturbations():
    assert gs.grad(lambda x: x * gs.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert gs.grad(lambda x: x * gs.grad(lambda y: x * y)(x))(3.0) == 6
    mixed = gs.grad(lambda x: gs.grad(lambda y: x * y * y)(2.0))(5.0)
    assert type(mixed) is np.float64 and mixed == 4
    assert gs.grad(gs.grad(gs.grad(lambda x: x**4)))(2.0) == 48
    assert gs.grad(gs.grad(lambda x: 3 * x))(2.0) == 0


def test_jacobian_and_hessian_shapes():
    A = np.arange(6.0).reshape(2, 3)
    blocks = gs.jacobian(lambda A, x: {"y": A @ x, "n": 1.0}, (0, 1))(A, X)
    assert_array_equal(blocks["y"][0], np.eye(2)[:, :, None] * X)
    assert_array_equal(blocks["y"][1], A)
    assert_array_equal(blocks["n"][1], np.zeros(3))
    assert gs.jacobian(lambda x: x[:0])(X).shape == (0, 3)
    assert gs.hessian(lambda x: x**3)(X).shape == (3, 3, 3)
    second = gs.hessian(lambda p: p["a"] ** 2 * np.sum(p["b"]))({"a": 2.0, "b": X})
    assert_array_equal(second["a"]["b"], [4, 4, 4])


def test_hvp_pairs_dicts_by_key():
    product = gs.hvp(lambda p: p["a"] ** 2 * p["b"])({"a": 2.0, "b": 3.0}, {"b": 1.0, "a": 0.0})
    assert product == {"a": 4, "b": 0}


def test_aux_comes_back_plain():
    gradient, aux = gs.grad(lambda x: (np.sum(x * x), {"x2": x * 2, "note": "hi"}), has_aux=True)(X)
    assert_array_equal(gradient, 2 * X)
    assert type(aux["x2"]) is np.ndarray and aux["note"] == "hi"
    assert gs.hessian(lambda x: (x**3, x * 2), has_aux=True)(2.0) == (12, 4)


def test_gradient_penalty_reaches_closed_over_parameters_and_shows_as_nodes():
    w = gs.tensor(X, requires_grad=True)
    with gs.trace({"w": w}) as t:
        slope = gs.grad(lambda x: np.sum(w * x * x))(X)
        assert w.grad is None
        np.sum(slope**2).backward()
    assert_allclose(w.grad, 8 * X**3)
    assert_allclose(t.gradient("w"), w.grad)
    assert len(t.passes) == 1 and t.node("slope") == t.node(slope) and t.node(slope).scope == "grad"


def test_values_and_aux_that_need_only_outer_parameters_keep_their_graph():
    w = gs.tensor(3.0, requires_grad=True)
    value, gradient = gs.value_and_grad(lambda x: w * w)(1.0)
    _, aux = gs.grad(lambda x: (x * x, w * x), has_aux=True)(2.0)
    (value + aux).backward()
    assert gradient == 0 and w.grad == 8


def test_tensor_arguments_can_be_differentiated_through():
    w = gs.tensor(X, requires_grad=True)
    np.sum(gs.jacobian(lambda x: x**3)(w)).backward()
    assert_allclose(w.grad, 6 * X)


@pytest.mark.cpu_only
def test_under_no_grad_results_are_plain():
    w = gs.tensor(X, requires_grad=True)
    with gs.no_grad():
        value, gradient = gs.value_and_grad(lambda x: np.sum(w * x * x))(w)
        second = gs.hessian(lambda x: np.sum(w * x * x))(X)
    assert type(value) is np.float64 and w.grad is None
    assert_array_equal(gradient, 2 * X * X)
    assert_array_equal(second, np.diag(2 * X))


def test_releases_nothing():
    w = gs.tensor(2.0, requires_grad=True)
    loss = w * w
    loss.backward()
    gs.grad(lambda x: x * x)(1.0)
    loss.backward()
    assert w.grad == 8


def test_records_into_an_open_trace_under_the_arguments_names():
    with gs.trace() as t:
        gs.grad(lambda p, x: np.sum(p["w"] * x), (0, 1))({"w": 2 * X}, X)
    assert_array_equal(t.gradient("w"), X)
    assert_array_equal(t.gradient("x"), 2 * X)


def test_complex_arguments_follow_the_convention_of_backward():
    assert gs.grad(lambda z: np.abs(z) ** 2)(3 + 4j) == pytest.approx(6 + 8j)
    assert gs.hvp(lambda z: np.abs(z) ** 2)(3 + 4j, 1j) == pytest.approx(2j)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: gs.grad(lambda x: x)(X), "gs.jacobian"),
        (lambda: gs.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: gs.grad(lambda x: x, has_aux=True)(1.0), r"\(value, aux\)"),
        (lambda: gs.grad(lambda x: None)(1.0), "NoneType"),
        (lambda: gs.jacobian(lambda x: None)(1.0), "NoneType"),
        (lambda: gs.grad(lambda x: x * 1j)(1.0), "real"),
        (lambda: gs.grad(lambda n: n)(3), "to n: values of int64"),
        (lambda: gs.grad(lambda p: 0.0)({"mode": "fast"}), "to mode, a str"),
        (lambda: gs.grad(lambda x: x)(x=1.0), "by position"),
        (lambda: gs.grad(lambda x: x, (0, -1))(1.0), "twice"),
        (lambda: gs.grad(np.sum, X), "second call"),
        (lambda: gs.grad(gs.tensor(1.0)), "backward"),
        (lambda: gs.grad(lambda p: 0.0)({}), "nothing to differentiate"),
        (lambda: gs.hvp(np.sum)(X, X[:, None]), "shapes of x"),
    ],
)
def test_bad_input_names_the_remedy(call, remedy):
    with pytest.raises(gs.GradscopeError, match=remedy):
        call()


def test_a_pass_that_ran_as_nodes_is_the_traces_own_when_no_other_comes():
    params = {"w": gs.tensor(X, requires_grad=True)}
    with gs.trace(params) as t:
        gs.grad(lambda p: np.sum(p["w"] ** 2))(params)
    assert_array_equal(t.gradient("w"), 2 * X)
    assert_array_equal(gs.replay(t).gradient("w"), 2 * X)
    assert params["w"].grad is None


def test_a_tall_jacobian_takes_a_pass_per_input():
    times = np.linspace(0, 1, 200_000)
    slopes = gs.jacobian(lambda p, unused: p[0] * np.exp(p[1] * times), (0, 1))(np.array([2.0, -1.0]), 1.0)
    assert_allclose(slopes[0], np.stack([np.exp(-times), 2 * times * np.exp(-times)], 1))
    assert_array_equal(slopes[1], np.zeros(len(times)))


@pytest.mark.parametrize(
    "double",
    [gs.custom_op(lambda x: 2 * x, lambda g, out, x: 2 * g), lambda x: gs.watch(2 * x, "y", hook=lambda g: g)],
)
def test_a_tall_jacobian_works_through_rules_with_no_second_order(double):
    assert_array_equal(gs.jacobian(lambda x: double(x * np.arange(100)))(1.0), 2.0 * np.arange(100))
