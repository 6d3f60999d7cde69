"""Losses, as functions and as modules. `reduction` is "mean", "sum" or "none"."""

from typing import Any

import numpy as np

from gradscope.autograd.tensor import Tensor
from gradscope.backend import Array, device_of, to_device
from gradscope.errors import ArgumentError, UnsupportedError
from gradscope.nn.arguments import (
    array_or_tensor,
    broadcasts_to,
    floating,
    indices,
    one_step,
    require_below,
    require_shape,
    value_of,
)
from gradscope.nn.module import Module
from gradscope.ops import nn_losses as ops
from gradscope.ops.masking import may_hold
from gradscope.ops.nn_normalization import LOG_SOFTMAX
from gradscope.ops.registry import Op
from gradscope.ops.sources import cast
from gradscope.settings import fraction, one_of, positive


def _reduction(reduction: str) -> str:
    return one_of("reduction", reduction, ("mean", "sum", "none"))


def _spread(name: str, values: Any, x: Array) -> Array:
    """A target or a weight that broadcasts to the shape of `x`, and does not enlarge it."""
    if type(values) in (int, float):
        return values
    values = floating(values, x)
    if not broadcasts_to(values.shape, x.shape):
        raise ArgumentError(
            f"The {name} has shape {values.shape} and the input {x.shape}. Broadcasting, where it is possible, would "
            f"pair every row with every other. Reshape one of them, as in {name}.reshape(input.shape)."
        )
    return values


@one_step
def _elementwise(op: Op, input: Any, target: Any, reduction: str, factors: dict[str, Any], **params: float) -> Array:
    x = floating(input)
    others = [1.0 if factor is None else _spread(name, factor, x) for name, factor in factors.items()]
    return op(x, _spread("target", target, x), *others, reduction=_reduction(reduction), **params)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Array:
    """The squared error. A column against a row, `(n, 1)` and `(n,)`, is refused rather than broadcast."""
    return _elementwise(ops.MSE, input, target, reduction, {})


def l1_loss(input: Any, target: Any, *, reduction: str = "mean") -> Array:
    """The absolute error."""
    return _elementwise(ops.L1, input, target, reduction, {})


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Array:
    """Half the squared error up to `delta`, and linear beyond."""
    return _elementwise(ops.HUBER, input, target, reduction, {}, delta=positive("delta", delta))


def binary_cross_entropy(input: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Array:
    """Cross-entropy of probabilities. `binary_cross_entropy_with_logits` keeps its gradient where this loses it."""
    x = floating(input)
    if ((value_of(x) < 0) | (value_of(x) > 1)).any():
        raise ArgumentError("These inputs are not probabilities. For logits, use binary_cross_entropy_with_logits.")
    return _elementwise(ops.BCE, x, target, reduction, {"weight": weight})


def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Array:
    """Cross-entropy of `sigmoid(input)`, finite for every logit."""
    return _elementwise(ops.BCE_WITH_LOGITS, input, target, reduction, {"weight": weight, "pos_weight": pos_weight})


def _class_scores(input: Any) -> Array:
    x = floating(input)
    if x.ndim == 0:
        raise ArgumentError("Expected a score per class, as (batch, classes), and got a single number.")
    return x


def _class_weights(weight: Any, logp: Array) -> Array:
    if isinstance(weight, Tensor) and weight.requires_grad:
        raise UnsupportedError('Class weights get no gradient. Multiply the losses from reduction="none" by them.')
    weight = to_device(value_of(floating(weight)), device_of(logp)).astype(logp.dtype)
    require_shape("weight, one per class,", weight, logp.shape[1:2])
    return weight


def _expected_surprise(logp: Array, shares: Array) -> Array:
    """`-sum(shares * logp)` over the classes, to which a class with no share adds nothing even if it is impossible."""
    if may_hold(value_of(logp) == -np.inf):
        logp = np.where((value_of(logp) == -np.inf) & (value_of(shares) == 0), 0, logp)
    return -(logp * shares).sum(1)


def _with_labels(logp: Array, target: Any, weight: Any, ignore_index: int, reduction: str, smoothing: float) -> Array:
    labels, classes = indices(target, "class label"), logp.shape[1]
    if labels.shape != logp.shape[:1] + logp.shape[2:]:
        raise ArgumentError(
            f"Scores of shape {logp.shape} need labels of shape {logp.shape[:1] + logp.shape[2:]}, not {labels.shape}. "
            "Classes are on axis 1: for sequences use logits.reshape(-1, classes) and labels.reshape(-1). "
            "One-hot targets must be floats."
        )
    counted = labels != ignore_index
    labels = labels * counted
    # Labels from the host are checked there, with no wait for a GPU.
    require_below(labels, classes, "class label")
    labels, counted = to_device(labels, device_of(logp)), to_device(counted, device_of(logp))
    per_class = None if weight is None else _class_weights(weight, logp)
    scale = counted.astype(np.promote_types(logp.dtype, np.float32))
    weights = scale if per_class is None else scale * per_class[labels]
    if reduction == "mean":
        total = weights.sum()
        # A batch in which nothing counts has a loss of zero, and not 0 / 0.
        scale, weights = scale / (total + (total == 0)), weights / (total + (total == 0))
    if not smoothing:
        return ops.NLL(logp, labels, weights, summed=reduction != "none")
    shares = scale[:, None] * (smoothing / classes) * (1 if per_class is None else _along_classes(per_class, logp))
    losses = ops.NLL(logp, labels, weights * (1 - smoothing), summed=False) + _expected_surprise(logp, shares)
    return cast(losses if reduction == "none" else losses.sum(), logp.dtype)


def _along_classes(per_class: Array, logp: Array) -> Array:
    return per_class.reshape((-1,) + (1,) * (logp.ndim - 2))


def _with_probabilities(logp: Array, target: Array, weight: Any, reduction: str, smoothing: float) -> Array:
    shares = target * (1 - smoothing) + smoothing / logp.shape[1] if smoothing else target
    if not isinstance(shares, Tensor):
        shares = to_device(shares, device_of(logp))
    if weight is not None:
        shares = shares * _along_classes(_class_weights(weight, logp), logp)
    losses = _expected_surprise(logp, shares)
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def _categorical(logp: Array, target: Any, weight: Any, ignore_index: int, reduction: str, smoothing: float) -> Array:
    target, reduction = array_or_tensor(target), _reduction(reduction)
    if logp.ndim == 1:
        losses = _categorical(
            logp[None], target.reshape((1, *target.shape)), weight, ignore_index, reduction, smoothing
        )
        return losses[0] if reduction == "none" else losses
    if target.dtype.kind == "f" and target.shape == logp.shape:
        return _with_probabilities(logp, target, weight, reduction, smoothing)
    return _with_labels(logp, target, weight, ignore_index, reduction, smoothing)


@one_step
def nll_loss(
    input: Any, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Array:
    """Minus the log probability in `input` of each class label in `target`."""
    return _categorical(_class_scores(input), indices(target, "class label"), weight, ignore_index, reduction, 0.0)


@one_step
def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """Cross-entropy of logits `(batch, classes, ...)` against integer labels, or probabilities of the same shape.

    >>> import gradscope as gs
    >>> round(float(gs.nn.cross_entropy([[0.0, 0.0], [1000.0, 0.0]], [1, 0])), 4)
    0.3466
    """
    x, smoothing = _class_scores(input), fraction("label_smoothing", label_smoothing)
    return _categorical(LOG_SOFTMAX(x, axis=(min(1, x.ndim - 1),)), target, weight, ignore_index, reduction, smoothing)


class _Loss(Module):
    _shown = ("reduction",)

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = _reduction(reduction)


class _WeightedLoss(_Loss):
    weight: Tensor | None

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.register_buffer("weight", weight)


class MSELoss(_Loss):
    """`mse_loss`: the squared error."""

    def forward(self, input: Any, target: Any) -> Array:
        return mse_loss(input, target, reduction=self.reduction)


class L1Loss(_Loss):
    """`l1_loss`: the absolute error."""

    def forward(self, input: Any, target: Any) -> Array:
        return l1_loss(input, target, reduction=self.reduction)


class HuberLoss(_Loss):
    """`huber_loss`: squared for small errors, and linear beyond `delta`."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: Any, target: Any) -> Array:
        return huber_loss(input, target, self.reduction, self.delta)


class BCELoss(_WeightedLoss):
    """`binary_cross_entropy`, which takes probabilities."""

    def forward(self, input: Any, target: Any) -> Array:
        return binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """`binary_cross_entropy_with_logits`, which applies the sigmoid itself."""

    pos_weight: Tensor | None

    def __init__(self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None) -> None:
        super().__init__(weight, reduction=reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Any, target: Any) -> Array:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class NLLLoss(_WeightedLoss):
    """`nll_loss`, which takes log probabilities and class labels."""

    def __init__(self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index = ignore_index

    def forward(self, input: Any, target: Any) -> Array:
        return nll_loss(input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction)


class CrossEntropyLoss(_WeightedLoss):
    """`cross_entropy`, which takes logits with the classes on axis 1."""

    def __init__(
        self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index, self.label_smoothing = ignore_index, fraction("label_smoothing", label_smoothing)

    def forward(self, input: Any, target: Any) -> Array:
        options: dict[str, Any] = {"ignore_index": self.ignore_index, "label_smoothing": self.label_smoothing}
        return cross_entropy(input, target, self.weight, reduction=self.reduction, **options)
