"""Linear algebra where the textbook formulas divide by zero, and where a factorization is arbitrary."""

import numpy as np
import pytest
from numpy import linalg

import gradscope as gs
from gradscope.errors import AutogradError
from tests.oracle import assert_matches_numpy, complex_normal, gradients, scalarized

ROTATION = linalg.qr(np.random.default_rng(0).normal(size=(4, 4))).Q
PAIRED = ROTATION @ np.diag([1.0, 1.0, 3.0, 3.0]) @ ROTATION.T
RANK_ONE = np.outer([1.0, 2.0, -1.0, 0.5], [1.0, 2.0, -1.0, 0.5])


def projector(vectors):
    return vectors @ vectors.conj().T


def polar_factor(a):
    u, _, vh = linalg.svd(a, full_matrices=False)
    return u @ vh


def rebuilt(a):
    u, s, vh = linalg.svd(a, full_matrices=False)
    return u * s @ vh


def leading_pair(a):
    values, vectors = linalg.eigh(a)
    return values[-1] * projector(vectors[:, -1:])


FINITE_AT_TIES = {
    "eigvalsh": (lambda a: np.sum(np.exp(linalg.eigvalsh(a))), PAIRED),
    "eigh values": (lambda a: np.sum(np.log(linalg.eigh(a).eigenvalues)), np.eye(3)),
    "eigh subspace": (lambda a: projector(linalg.eigh(a).eigenvectors[:, 2:]), PAIRED),
    "eigh leading pair": (leading_pair, RANK_ONE),
    "eigvals": (lambda a: np.real(np.sum(linalg.eigvals(a) ** 2)), np.eye(3)),
    "svdvals": (lambda a: np.sum(linalg.svdvals(a) ** 2), RANK_ONE),
    "svd polar factor": (polar_factor, ROTATION[:, :3]),
    "svd of a singular matrix": (rebuilt, np.diag([2.0, 1.0, 0.0])),
    "svd leading vector": (lambda a: projector(linalg.svd(a).U[:, :1]), np.diag([2.0, 0.0, 0.0])[:, :2]),
    "nuclear norm": (lambda a: linalg.norm(a, "nuc"), ROTATION),
    "nuclear norm of low rank": (lambda a: linalg.norm(a, "nuc"), ROTATION[:, :2] @ ROTATION[2:, :2].T @ PAIRED[:2]),
    "pinv of a projector": (lambda a: linalg.pinv(a, 1e-3), projector(ROTATION[:, :2])),
    "pinv of zeros in a batch": (lambda a: linalg.pinv(a * np.array([1.0, 0.0])[:, None, None]), ROTATION[:2]),
    "qr complete": (lambda a: projector(linalg.qr(a, "complete").Q[:, 2:]), np.eye(4, 2)),
}


@pytest.mark.parametrize("name", FINITE_AT_TIES)
def test_gradient_is_right_at_repeated_and_zero_values(name):
    assert_matches_numpy(*FINITE_AT_TIES[name])


def test_loss_that_jumps_at_a_tie_is_not_passed_off_as_finite():
    assert not np.isfinite(gradients(scalarized(lambda a: linalg.eigh(a).eigenvectors), [np.eye(3)])[0]).all()


def test_second_derivative_at_a_tie_is_not_passed_off_as_finite():
    product = gs.hvp(lambda a: np.sum(linalg.eigvalsh(a) ** 2))(np.eye(2), np.diag([1.0, 0.0]))
    assert np.isnan(product).any()


@pytest.mark.parametrize(
    "fn", [lambda a: linalg.norm(a, 2), lambda a: linalg.svd(a).S[0], lambda a: linalg.eigh(a).eigenvalues[0]]
)
def test_tied_values_share_the_gradient_evenly(fn):
    np.testing.assert_allclose(gs.grad(fn)(np.eye(4)), np.eye(4) / 4)


def test_tied_elements_share_the_gradient_of_a_norm_evenly():
    np.testing.assert_allclose(gs.grad(linalg.norm)(np.array([2.0, -2.0, 1.0]), np.inf), [0.5, -0.5, 0])


@pytest.mark.parametrize(
    ("shape", "order"),
    [*(((3,), p) for p in (None, 1, 2, 3, 1.5, 0.5, -1, np.inf)), *(((2, 3), p) for p in ("fro", "nuc", 2, 1))],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_norm_of_zero_has_a_zero_gradient(shape, order):
    np.testing.assert_array_equal(gs.grad(linalg.norm)(np.zeros(shape), order), np.zeros(shape))


def test_tiny_singular_values_are_not_taken_for_ties():
    scales = np.array([1.0, 1e-17, 1e-19])
    grad = gs.grad(lambda a: np.sum(np.log(linalg.svdvals(a))))(np.diag(scales))
    np.testing.assert_allclose(grad, np.diag(1 / scales))


@pytest.mark.parametrize("fn", [lambda a: linalg.slogdet(a).logabsdet, lambda a: linalg.qr(a).Q])
def test_singular_matrix_spoils_only_its_own_gradient(fn):
    (grad,) = gradients(scalarized(fn), [np.stack([PAIRED, np.zeros((4, 4))])])
    assert np.isfinite(grad[0]).all()
    assert np.isnan(grad[1]).all()


@pytest.mark.parametrize("a", [(4, 2), complex_normal((4, 2))])
def test_null_space_of_svd_is_differentiable_through_its_projector(a):
    assert_matches_numpy(lambda a: projector(linalg.svd(a).U[:, 2:]), a)
    assert_matches_numpy(lambda a: projector(linalg.svd(a.T).Vh[2:].T), a)


@pytest.mark.parametrize(
    ("fn", "a", "cause"),
    [
        (lambda a: linalg.svd(a).U, ROTATION[:, :2] * [1, 2], "full_matrices=False"),
        (lambda a: linalg.qr(a, "complete").Q, np.eye(4, 2), 'mode="reduced"'),
        (lambda a: linalg.eigh(a).eigenvectors, np.diag([1.0 + 0j, 2.0]), "phase"),
    ],
)
def test_loss_that_depends_on_an_arbitrary_choice_is_refused(fn, a, cause):
    with pytest.raises(AutogradError, match=cause):
        gradients(scalarized(fn), [a])


def test_eigvals_follows_its_own_order_in_a_large_matrix():
    a, direction = np.random.default_rng(1).normal(size=(2, 160, 160))
    grad = gs.grad(lambda a: np.max(np.abs(linalg.eigvals(a))))(a)
    ahead, behind = (np.abs(linalg.eigvals(a + step * direction)).max() for step in (1e-6, -1e-6))
    assert np.sum(grad * direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)


def test_lstsq_takes_an_integer_matrix_of_low_rank():
    assert_matches_numpy(lambda b: linalg.lstsq(np.arange(9).reshape(3, 3), b), (3,))


def test_factorization_runs_once_and_names_its_results():
    with gs.trace() as t:
        factors = linalg.svd(gs.tensor(PAIRED, requires_grad=True))
    assert factors._fields == linalg.svd(PAIRED)._fields
    assert [node.op.name for node in t.recording.nodes] == ["leaf", "svd", "svd.U", "svd.S", "svd.Vh"]


@pytest.mark.parametrize(
    "fn", [lambda a: linalg.qr(a).R, lambda a: linalg.eigh(a).eigenvalues, lambda a: linalg.cholesky(a, upper=True)]
)
def test_a_write_through_a_flattened_result_reaches_it(fn):
    result = fn(gs.tensor([PAIRED, PAIRED], requires_grad=True))
    result.reshape(-1)[0] = 7
    assert result.item(0) == 7
