"""Choosing, element by element, among several values. Ties split evenly, and a value not chosen gets exactly 0."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradscope.backend import Array
from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.ops.complex_parts import FROM_PARTS
from gradscope.ops.creation import in_order
from gradscope.ops.masking import MASK, is_complex, may_hold
from gradscope.ops.operands import as_array, has_tensor
from gradscope.ops.registry import UFUNCS, Rule, define, define_ufunc, implements
from gradscope.ops.sources import cast

# From this many elements, spreading a scalar over an array first pays for itself.
_MANY = 8192


def _share(g: Array, loses: Array, ties: Array) -> Array:
    """A contestant's part of `g`. A NaN never loses, so a NaN result does not hide behind a zero gradient."""
    share = MASK(g, ~loses)
    return np.where(ties, g / 2, share) if may_hold(ties) else share


def _as_larger(g: Array, x: Array, y: Array) -> Array:
    return _share(g, x < y, x == y)


def _as_smaller(g: Array, x: Array, y: Array) -> Array:
    return _share(g, x > y, x == y)


def _contest(share: Rule) -> tuple[Rule, Rule]:
    return lambda g, out, x, y: share(g, x, y), lambda g, out, x, y: share(g, y, x)


def _contest_ignoring_nan(share: Rule) -> tuple[Rule, Rule]:
    # Of two NaNs, NumPy returns the first.
    return (
        lambda g, out, x, y: MASK(share(g, x, y), (x == out) | np.isnan(out)),
        lambda g, out, x, y: MASK(share(g, y, x), y == out),
    )


def _extreme(ufunc: np.ufunc, x: Array, y: Array) -> Array:
    if type(y) in (int, float) and type(x) is np.ndarray and x.size >= _MANY and x.dtype.char in "fd":
        # NumPy's loop against a scalar, as in a ReLU, is not vectorised.
        out = np.empty_like(x)
        out.fill(y)
        return ufunc(x, out, out=out)
    return ufunc(x, y)


UFUNCS[np.maximum] = define("maximum", partial(_extreme, np.maximum), *_contest(_as_larger))
UFUNCS[np.minimum] = define("minimum", partial(_extreme, np.minimum), *_contest(_as_smaller))
define_ufunc(np.fmax, *_contest_ignoring_nan(_as_larger))
define_ufunc(np.fmin, *_contest_ignoring_nan(_as_smaller))


def _clip_value(g: Array, out: Array, x: Array, low: Array, high: Array) -> Array:
    if type(low) in (int, float) and type(high) in (int, float) and low < high:
        return _share(g, (x < low) | (x > high), (x == low) | (x == high))
    return _as_larger(_as_smaller(g, np.maximum(x, low), high), x, low)


CLIP = define(
    "clip",
    np.clip,
    _clip_value,
    lambda g, out, x, low, high: _as_larger(_as_smaller(g, np.maximum(x, low), high), low, x),
    lambda g, out, x, low, high: _as_smaller(g, high, np.maximum(x, low)),
)
# What `array.clip(low, high)` calls when a bound is a tensor.
_CLIP_UFUNC = np._core.umath.clip  # type: ignore[attr-defined]
UFUNCS[_CLIP_UFUNC] = CLIP
CLIP_BELOW = define("clip_min", np.maximum, *_contest(_as_larger))
CLIP_ABOVE = define("clip_max", np.minimum, *_contest(_as_smaller))


@implements(np.clip)
def _clip(
    a: Array,
    a_min: Array = None,
    a_max: Array = None,
    out: None = None,
    *,
    min: Array = None,
    max: Array = None,
    **ufunc_keywords: Any,
) -> Array:
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ArgumentError("np.clip got a bound twice. Give a_min and a_max, or min= and max=.")
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is None and high is None:
        return np.positive(a, **ufunc_keywords)
    if low is None:
        return np.minimum(as_array(a), high, **ufunc_keywords) if ufunc_keywords else CLIP_ABOVE(a, high)
    if high is None:
        return np.maximum(as_array(a), low, **ufunc_keywords) if ufunc_keywords else CLIP_BELOW(a, low)
    return _CLIP_UFUNC(as_array(a), low, high, **ufunc_keywords) if ufunc_keywords else CLIP(a, low, high)


def _holds(condition: Array) -> Array:
    return condition if type(condition) is np.ndarray and condition.dtype == bool else np.not_equal(condition, 0)


WHERE = define(
    "where",
    np.where,
    None,
    lambda g, out, condition, x, y: MASK(g, _holds(condition)),
    lambda g, out, condition, x, y: MASK(g, ~_holds(condition)),
)


@implements(np.where)
def _where(condition: Array, /, *choices: Array) -> Array:
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ArgumentError("np.where takes a condition alone, or a condition and two values.")
    # The result may be an integer, so a condition that needs a gradient must not lend it one.
    if type(condition) is not np.ndarray:
        condition = as_array(condition)
        condition = _holds(condition) if getattr(condition, "requires_grad", False) else condition
    return WHERE(condition, *choices)


def _select(default: Array, *cases: Array) -> Array:
    conditions, choices = cases[::2], cases[1::2]
    if any(np.result_type(condition) != np.bool for condition in conditions):
        raise ArgumentTypeError("The conditions of np.select must be boolean. Compare them first, as in c != 0.")
    result = np.result_type(default, *choices).type(default) if np.isscalar(default) else default
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        result = np.where(condition, choice, result)
    return in_order(result, "C")


def _select_rule(g: Array, out: Array, default: Array, *cases: Array, needs: Sequence[bool]) -> list[Array | None]:
    shares: list[Array | None] = []
    open_elements: Array = np.True_
    for condition, needed in zip(map(_holds, cases[::2]), needs[2::2], strict=True):
        shares += [None, MASK(g, condition & open_elements) if needed else None]
        open_elements = ~condition & open_elements
    return [MASK(g, open_elements) if needs[0] else None, *shares]


# The default, then each condition followed by its choice.
SELECT = define("select", _select, joint=_select_rule)


@implements(np.select)
def _np_select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError(
            f"np.select got {len(condlist)} conditions and {len(choicelist)} choices. Give one choice per condition."
        )
    return SELECT(default, *(x for case in zip(condlist, choicelist, strict=True) for x in case))


def _finite_parts(g: Array, out: Array, x: Array, **substitutes: Any) -> Array:
    if is_complex(x):
        return cast(MASK(g.real, np.isfinite(x.real)) + MASK(g.imag, np.isfinite(x.imag)) * 1j, g.dtype)
    return MASK(g, np.isfinite(x))


NAN_TO_NUM = define("nan_to_num", np.nan_to_num, _finite_parts)


def _substituted(x: Array, nan: Any, posinf: Any, neginf: Any) -> Array:
    """`nan_to_num` with tensors as substitutes, as when missing values are filled with the mean."""
    if is_complex(x):
        return FROM_PARTS(*(_substituted(part, nan, posinf, neginf) for part in (x.real, x.imag)))
    result = NAN_TO_NUM(x)
    for is_special, substitute in ((np.isnan, nan), (np.isposinf, posinf), (np.isneginf, neginf)):
        if substitute is not None:
            result = np.where(is_special(x), cast(as_array(substitute), x.dtype), result)
    return result


@implements(np.nan_to_num)
def _nan_to_num(x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    if has_tensor([nan, posinf, neginf]):
        result = _substituted(x, nan, posinf, neginf)
    else:
        result = NAN_TO_NUM(x, nan=nan, posinf=posinf, neginf=neginf)
    if copy or not x.ndim:
        return result
    x[...] = result
    return x
