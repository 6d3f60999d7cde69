"""The losses of gs.nn, each one op together with its reduction: "mean", "sum" or "none"."""

import functools

import numpy as np

from gradscope.backend import Array, module_of
from gradscope.ops.masking import MASK
from gradscope.ops.nn_activations import SIGMOID, SOFTPLUS
from gradscope.ops.nn_normalization import widened
from gradscope.ops.registry import Op, Rule, define
from gradscope.ops.sources import cast


def _define_loss(name: str, pointwise: Rule, *slopes: Rule) -> Op:
    """The op for an elementwise loss, given its slope in each input. The first input has the shape of the whole."""

    def forward(x: Array, *others: Array, reduction: str, **params: float) -> Array:
        losses = pointwise(widened(x), *others, **params)
        total = losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()
        return cast(total, np.result_type(x, *others))

    def rule(slope: Rule, g: Array, out: Array, x: Array, *others: Array, reduction: str, **params: float) -> Array:
        scale = widened(g) / x.size if reduction == "mean" else g
        return cast(slope(widened(x), *others, **params) * scale, out.dtype)

    return define(name, forward, *(functools.partial(rule, slope) for slope in slopes))


def _define_distance(name: str, of_error: Rule, slope: Rule) -> Op:
    return _define_loss(
        name,
        lambda x, y, **params: of_error(x - y, **params),
        lambda x, y, **params: slope(x - y, **params),
        lambda x, y, **params: slope(y - x, **params),
    )


def _huber(error: Array, delta: float) -> Array:
    near = np.minimum(abs(error), delta)
    return near * (abs(error) - near * 0.5)


MSE = _define_distance("mse_loss", lambda error: error * error, lambda error: 2 * error)
L1 = _define_distance("l1_loss", abs, np.sign)
HUBER = _define_distance("huber_loss", _huber, lambda error, delta: np.clip(error, -delta, delta))


def _miss(z: Array) -> Array:
    """`-log(sigmoid(z))`."""
    return SOFTPLUS(-z, beta=1)


BCE_WITH_LOGITS = _define_loss(
    "binary_cross_entropy_with_logits",
    lambda z, y, weight, positive: weight * (positive * y * _miss(z) + (1 - y) * _miss(-z)),
    lambda z, y, weight, positive: weight * ((1 - y) * SIGMOID(z) - positive * y * SIGMOID(-z)),
    lambda z, y, weight, positive: weight * (positive * _miss(z) - _miss(-z)),
    lambda z, y, weight, positive: positive * y * _miss(z) + (1 - y) * _miss(-z),
    lambda z, y, weight, positive: weight * y * _miss(z),
)

# As in PyTorch, the logarithms stop here, so that a probability of exactly 0 or 1 gives a finite loss.
_LOG_FLOOR = -100.0


def _floored_logs(p: Array) -> tuple[Array, Array]:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(p), _LOG_FLOOR), np.maximum(np.log1p(-p), _LOG_FLOOR)


def _surprise(p: Array, y: Array) -> Array:
    yes, no = _floored_logs(p)
    return -(y * yes + (1 - y) * no)


BCE = _define_loss(
    "binary_cross_entropy",
    lambda p, y, weight: weight * _surprise(p, y),
    lambda p, y, weight: weight * (p - y) / np.maximum(p * (1 - p), 1e-12),
    lambda p, y, weight: -weight * np.subtract(*_floored_logs(p)),
    lambda p, y, weight: _surprise(p, y),
)


def _nll(logp: Array, labels: Array, weights: Array, summed: bool) -> Array:
    picked = widened(np.take_along_axis(logp, labels[:, None], 1)[:, 0])
    # What has no weight is left out altogether, even if it is infinite.
    losses = MASK(-picked, weights != 0) * weights
    return cast(losses.sum() if summed else losses, logp.dtype)


def _nll_rule(g: Array, out: Array, logp: Array, labels: Array, weights: Array, summed: bool) -> Array:
    classes = module_of(logp).arange(logp.shape[1]).reshape((-1,) + (1,) * (logp.ndim - 2))
    return MASK(cast(-g * weights, logp.dtype)[:, None], labels[:, None] == classes)


# `labels` and `weights` have the shape of `logp` without its second axis, the classes.
NLL = define("nll_loss", _nll, _nll_rule, None, None)
