import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gradscope as gs
from gradscope import nn

LABELS, WEIGHT = np.array([2, 0, 1, 2]), np.array([1.0, 2.0, 0.5])


@pytest.mark.parametrize(("reduction", "reduce"), [("mean", np.mean), ("sum", np.sum), ("none", np.array)])
def test_elementwise_losses(normal, reduction, reduce):
    x, y = 2 * normal(4, 3), special.expit(normal(4, 3))
    yes, no = y * special.log_expit(x), (1 - y) * special.log_expit(-x)
    assert_allclose(nn.MSELoss(reduction=reduction)(x, y), reduce((x - y) ** 2))
    assert_allclose(nn.L1Loss(reduction=reduction)(x, y), reduce(abs(x - y)))
    assert_allclose(nn.HuberLoss(reduction, 0.5)(x, y), reduce(special.huber(0.5, x - y)))
    assert_allclose(nn.BCELoss(reduction=reduction)(special.expit(x), y), reduce(-yes - no))
    assert_allclose(nn.BCEWithLogitsLoss(reduction=reduction, pos_weight=WEIGHT)(x, y), reduce(-WEIGHT * yes - no))


def test_cross_entropy(normal):
    x = normal(4, 3)
    logp = special.log_softmax(x, 1)
    losses, smoothed = -logp[range(4), LABELS], 0.9 * np.eye(3)[LABELS] + 0.1 / 3
    assert_allclose(nn.cross_entropy(x, LABELS), losses.mean())
    assert_allclose(nn.NLLLoss(reduction="none")(logp, LABELS), losses)
    assert_allclose(nn.CrossEntropyLoss(WEIGHT)(x, LABELS), np.average(losses, weights=WEIGHT[LABELS]))
    assert_allclose(nn.cross_entropy(x, LABELS, ignore_index=2), losses[1:3].mean())
    assert_allclose(nn.cross_entropy(x, LABELS, label_smoothing=0.1), -(smoothed * logp).sum(1).mean())
    assert_allclose(nn.cross_entropy(x, smoothed), -(smoothed * logp).sum(1).mean())
    assert_allclose(nn.cross_entropy(x.T[None], LABELS[None].astype(np.uint8), reduction="sum"), losses.sum())
    assert_allclose(nn.cross_entropy(x[0], 2), losses[0])


@pytest.mark.parametrize("target", [[1], [[0.0, 1.0, 0.0]]])
def test_masked_and_extreme_logits_stay_finite(target):
    value, gradient = gs.value_and_grad(nn.cross_entropy)(np.array([[1000.0, 0.0, -np.inf]]), target)
    assert value == 1000
    assert_array_equal(gradient, [[1, -1, 0]])


def test_extreme_binary_logits_keep_their_gradient():
    value, gradient = gs.value_and_grad(nn.binary_cross_entropy_with_logits)(np.float32([1000, -1000]), [0, 0])
    assert value == 500 and value.dtype == np.float32
    assert_array_equal(gradient, [0.5, 0])


def test_a_batch_with_every_label_ignored_has_no_loss():
    value, gradient = gs.value_and_grad(nn.cross_entropy)(np.ones((2, 3)), [-100, -100])
    assert value == 0 and not gradient.any()


def test_half_precision_means_do_not_overflow():
    assert nn.mse_loss(np.full(100_000, 2, np.float16), 0) == 4
    assert_allclose(nn.cross_entropy(np.zeros((100_000, 2), np.float16), np.zeros(100_000, int)), np.log(2), 1e-3)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: nn.mse_loss(np.ones((4, 1)), np.ones(4)), "reshape"),
        (lambda: nn.binary_cross_entropy_with_logits(np.ones(4), np.ones((4, 1))), "reshape"),
        (lambda: nn.binary_cross_entropy([2.0], [1.0]), "with_logits"),
        (lambda: nn.MSELoss(reduction="average"), "'mean' or"),
        (lambda: nn.cross_entropy(np.ones((4, 2)), LABELS), "2 is out of range"),
        (lambda: nn.cross_entropy(np.ones((4, 3)), -LABELS), "-2 is out of range"),
        (lambda: nn.cross_entropy(np.ones((4, 3)), LABELS * 1.0), "astype"),
        (lambda: nn.cross_entropy(np.ones((1, 4, 3)), LABELS[None]), "axis 1"),
        (lambda: nn.cross_entropy(np.ones((4, 3)), LABELS, WEIGHT[:2]), "one per class"),
        (lambda: nn.cross_entropy(np.ones((4, 3)), LABELS, nn.Parameter(WEIGHT)), "no gradient"),
    ],
)
def test_bad_input_names_the_remedy(call, remedy):
    with pytest.raises(gs.GradscopeError, match=remedy):
        call()
