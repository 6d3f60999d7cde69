"""The Bessel functions of `scipy.special`. Each derivative is a mean of the two neighbouring orders."""

import math
from typing import Any

import numpy as np
from scipy import special

from gradscope.backend import Array
from gradscope.ops.masking import in_dtype_of, may_hold
from gradscope.ops.registry import UFUNCS, Rule
from gradscope.ops.special_support import by_shape_parameter, define_special, log_size, refusal

_TAIL_START, _TAIL_TERMS = 50, 12


def _from_neighbours(function: Any, below: float, above: float) -> Rule:
    """The rule for the argument, where the derivative is `below * f(v - 1) + above * f(v + 1)`."""

    def rule(g: Array, out: Array, v: Array, x: Array) -> Array:
        lower, upper = (in_dtype_of(out, UFUNCS[function](v + shift, x)) for shift in (-1, 1))
        return g * (below * lower + above * upper)

    return rule


_BY_ARGUMENT: dict[Any, Rule] = {
    special.jv: _from_neighbours(special.jv, 0.5, -0.5),
    special.yv: _from_neighbours(special.yv, 0.5, -0.5),
    special.iv: _from_neighbours(special.iv, 0.5, 0.5),
    special.kv: _from_neighbours(special.kv, -0.5, -0.5),
    # The scaled functions have a second term, from their factors exp(-|x.real|) and exp(x).
    special.ive: lambda g, out, v, x: (
        _from_neighbours(special.ive, 0.5, 0.5)(g, out, v, x) - np.sign(x.real) * (g * out).real
    ),
    special.kve: lambda g, out, v, x: _from_neighbours(special.kve, -0.5, -0.5)(g, out, v, x) + g * out,
}


def _order_rate(v: Array, x: Array) -> Array:
    return 4 + log_size(x) + np.log1p(np.abs(v))


def _at_order(function: Any, order: int) -> Rule:
    return lambda g, out, x: _BY_ARGUMENT[function](g, out, in_dtype_of(out, order), x)


def _with_tail(near: Rule, order: int, first_kind: bool) -> Rule:
    """The rule of a scaled function, whose closed form `near` cancels far from 0. There it has an asymptotic series."""
    coefficients = [1 / math.sqrt(2 * math.pi) if first_kind else math.sqrt(math.pi / 2)]
    for k in range(1, _TAIL_TERMS):
        coefficients.append(coefficients[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (-8 * k if first_kind else 8 * k))

    def rule(g: Array, out: Array, x: Array) -> Array:
        far = (np.abs(x) if first_kind else x) > _TAIL_START
        if not may_hold(far):
            return near(g, out, x)
        distance = np.abs(np.where(far, x, 1))
        slope = sum(-(k + 0.5) * coefficient * distance ** -(k + 1.5) for k, coefficient in enumerate(coefficients))
        return np.where(far, g * (slope if order else slope * np.sign(x)), near(g, out, np.where(far, 1, x)))

    return rule


for _function, _rule in _BY_ARGUMENT.items():
    define_special(_function, by_shape_parameter(_function, 0, _order_rate), _rule, on_gpu=False)

define_special(
    special.yn,
    refusal("The order of scipy.special.yn is an integer and has no derivative. Use yv, or .detach() it."),
    lambda g, out, n, x: _from_neighbours(special.yn, 0.5, -0.5)(g, out, np.trunc(n), x),
)
define_special(special.j0, lambda g, out, x: -g * special.j1(x))
define_special(special.y0, lambda g, out, x: -g * special.y1(x))
define_special(special.i0, lambda g, out, x: g * special.i1(x))
define_special(special.k0, lambda g, out, x: -g * special.k1(x))
define_special(special.i0e, _with_tail(lambda g, out, x: g * (special.i1e(x) - np.sign(x) * out), 0, first_kind=True))
define_special(special.k0e, _with_tail(lambda g, out, x: g * (out - special.k1e(x)), 0, first_kind=False))
define_special(special.y1, lambda g, out, x: g * (special.y0(x) - out / x))
define_special(special.k1, lambda g, out, x: -g * (special.k0(x) + out / x))
define_special(special.k1e, _with_tail(lambda g, out, x: g * (out - special.k0e(x) - out / x), 1, first_kind=False))
# The same closed forms would give 0 / 0 at 0 for these.
define_special(special.j1, _at_order(special.jv, 1))
define_special(special.i1, _at_order(special.iv, 1))
define_special(special.i1e, _with_tail(_at_order(special.ive, 1), 1, first_kind=True))
