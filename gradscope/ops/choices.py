"""Choosing, element by element, among several values. Ties split evenly, and a value not chosen gets exactly 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.backend import Array
from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.ops.masking import MASK, is_complex, may_hold
from gradscope.ops.operands import as_array, cast_by_rule
from gradscope.ops.registry import UFUNCS, Rule, define, define_ufunc, implements
from gradscope.ops.sources import cast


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


define_ufunc(np.maximum, *_contest(_as_larger))
define_ufunc(np.minimum, *_contest(_as_smaller))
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
UFUNCS[np._core.umath.clip] = CLIP  # type: ignore[attr-defined]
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
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ArgumentError("np.clip got a bound twice. Give a_min and a_max, or min= and max=.")
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is None:
        result = np.positive(a) if high is None else CLIP_ABOVE(a, high)
    else:
        result = CLIP_BELOW(a, low) if high is None else CLIP(a, low, high)
    return result if dtype is None else cast_by_rule(result, dtype, casting)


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
    condition = as_array(condition)
    return WHERE(_holds(condition) if getattr(condition, "requires_grad", False) else condition, *choices)


def _select(default: Array, *cases: Array) -> Array:
    conditions, choices = cases[::2], cases[1::2]
    if any(np.result_type(condition) != np.bool for condition in conditions):
        raise ArgumentTypeError("The conditions of np.select must be boolean. Compare them first, as in c != 0.")
    result = np.result_type(default, *choices).type(default) if np.isscalar(default) else default
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        result = np.where(condition, choice, result)
    return result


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


@implements(np.nan_to_num)
def _nan_to_num(x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    result = NAN_TO_NUM(x, nan=nan, posinf=posinf, neginf=neginf)
    if copy or not x.ndim:
        return result
    x[...] = result
    return x
