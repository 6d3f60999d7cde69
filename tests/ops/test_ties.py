"""Functions of a matrix at repeated eigenvalues and singular values, where the textbook rule is 0 / 0."""

import numpy as np
import pytest
from numpy import linalg

import gradscope as gs
from tests.oracle import assert_matches_numpy, complex_normal, gradients, numeric_gradients, scalarized

ROTATION = linalg.qr(np.random.default_rng(0).normal(size=(4, 4))).Q
UNITARY = linalg.qr(complex_normal((3, 3))).Q
TIED = {
    "identity": np.eye(3),
    "rounded identity": ROTATION @ ROTATION.T,
    "pairs": ROTATION * [1, 1, 3, 3] @ ROTATION.T,
    "complex": UNITARY * [2, 2, 0.5] @ UNITARY.conj().T,
    "stack": np.stack([np.eye(2), 2 * np.eye(2), [[2, 1], [1, 3]]]),
}
FUNCTIONS = {"sqrt": np.sqrt, "log": np.log, "sqrt less one": lambda w: np.sqrt(w) - 1}


def by_eigh(f, a):
    values, vectors = linalg.eigh(a)
    return vectors * f(values)[..., None, :] @ vectors.conj().mT


def by_eig(f, a):
    values, vectors = linalg.eig(a)
    return vectors * f(values)[..., None, :] @ linalg.inv(vectors)


def by_svd(f, a):
    u, s, vh = linalg.svd(a)
    return u[..., : s.shape[-1]] * f(s)[..., None, :] @ vh[..., : s.shape[-1], :]


@pytest.mark.parametrize("matrix", TIED)
@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize("spelling", [by_eigh, by_svd])
def test_function_of_a_matrix_has_its_true_gradient_at_a_tie(spelling, f, matrix):
    assert_matches_numpy(lambda a: spelling(FUNCTIONS[f], a), TIED[matrix])


def test_function_of_a_matrix_by_eig():
    # Newer versions of NumPy give complex results even for real eigenvalues.
    np.testing.assert_allclose(gs.grad(lambda a: by_eig(np.exp, a)[0, 1].real)(np.eye(2)), [[0, np.e], [0, 0]])


def test_gradient_is_found_where_every_upstream_gradient_is_zero():
    np.testing.assert_allclose(gs.grad(lambda a: by_eigh(np.log, a)[0, 1])(np.eye(2)), [[0, 0], [1, 0]])


@pytest.mark.parametrize(
    "a", [np.zeros((2, 2)), np.diag([2.0, 0, 0]), np.eye(4, 2) * [1, 0], np.zeros((2, 3), complex)]
)
def test_odd_function_of_singular_values_is_smooth_at_zero(a):
    assert_matches_numpy(lambda a: by_svd(np.tanh, a), a)


def test_single_precision():
    loss = scalarized(lambda a: by_eigh(np.sqrt, a))
    (grad,) = gradients(loss, [TIED["pairs"].astype(np.float32)])
    np.testing.assert_allclose(
        grad, numeric_gradients(loss, [TIED["pairs"]])[0].astype(np.float32), atol=1e-4, strict=True
    )


def test_gradient_that_is_a_tensor_is_right_and_its_own_derivative_is_nan():
    a = gs.tensor(np.eye(2), requires_grad=True)
    grad = gs.grad(lambda a: by_eigh(np.log, a)[0, 1])(a)
    np.testing.assert_allclose(grad.numpy(), [[0, 0], [1, 0]])
    np.sum(grad).backward()
    assert np.isnan(a.grad).any()


def test_loss_that_depends_on_the_basis_as_soon_as_it_moves_is_nan():
    def loss(a):
        values, vectors = linalg.eigh(a)
        return (values[0] - 1) * np.sum(vectors[:, 0])

    assert np.isnan(gs.grad(loss)(np.eye(2))).any()


def test_a_custom_op_hides_the_slope_and_runs_once():
    calls = []
    root = gs.custom_op(np.sqrt, lambda grad, out, x: calls.append(x) or grad / (2 * out))
    assert np.isnan(gs.grad(lambda a: np.sum(by_eigh(root, a)))(np.eye(2))).any()
    assert len(calls) == 1


def test_a_watch_leaves_the_gradient_alone_and_its_hook_runs_once():
    def loss(a, hook):
        return gs.watch(by_eigh(np.sqrt, a), "root", hook=hook)[1, 0]

    calls = []
    np.testing.assert_allclose(gs.grad(loss)(np.eye(2), None), [[0, 0], [0.5, 0]])
    assert np.isnan(gs.grad(loss)(np.eye(2), calls.append)).any()
    assert len(calls) == 1


def test_the_extra_passes_leave_no_mark_on_a_trace():
    counts = []
    for diagonal in ([1.0, 1.0], [1.0, 2.0]):
        with gs.trace() as t:
            np.sum(by_eigh(np.sqrt, gs.tensor(np.diag(diagonal), requires_grad=True))).backward()
        counts.append((len(t.nodes()), len(t.passes)))
        assert t.flow()["finite"].all()
        np.sum(gs.tensor(1.0, requires_grad=True)).backward()  # Releases the traced nodes.
        assert gs.replay(t).flow()["finite"].all()
        assert not gs.diagnose(t)
    assert counts[0] == counts[1]
