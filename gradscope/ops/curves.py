"""Polynomials, fitting and interpolation."""

from functools import partial
from typing import Any

import numpy as np

from gradscope.backend import Array, is_array, module_of
from gradscope.errors import ArgumentError, AutogradError, UnsupportedError
from gradscope.ops.host import via_host
from gradscope.ops.keyword_inputs import define_with_keyword_inputs
from gradscope.ops.matrices import over_nonzero, resized
from gradscope.ops.operands import as_array, integers
from gradscope.ops.registry import define, implements
from gradscope.ops.sources import cast


def _polyval_coefficients(g: Array, out: Array, p: Array, x: Array) -> Array:
    spread, shares = tuple(range(out.ndim - p.ndim + 1)), []
    for power in range(len(p)):
        g = g * x if power else g
        shares.append(g.sum(spread))
    return np.stack(shares[::-1]) if shares else np.zeros_like(p)


def _polyval_points(g: Array, out: Array, p: Array, x: Array) -> Array:
    powers = module_of(g).arange(len(p) - 1, 0, -1).astype(out.dtype)
    return g * POLYVAL(p[:-1] * powers.reshape(len(powers), *[1] * (p.ndim - 1)), x)


def _horner(p: Array, x: Array) -> Array:
    """`np.polyval`, which in CuPy takes only one polynomial."""
    y = np.zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


POLYVAL = define("polyval", _horner, _polyval_coefficients, _polyval_points)


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Array:
    if isinstance(x, np.poly1d):
        raise UnsupportedError("np.polyval cannot put tensors into a poly1d. Evaluate the poly1d at your points first.")
    return POLYVAL(as_array(p), as_array(x))


def _vander_rule(g: Array, out: Array, x: Array, N: int | None, increasing: bool) -> Array:
    g, powers = (g, out) if increasing else (g[:, ::-1], out[:, ::-1])
    return (g[:, 1:] * powers[:, :-1]) @ module_of(g).arange(1, out.shape[1]).astype(out.dtype)


VANDER = define("vander", np.vander, _vander_rule)
implements(np.vander)(lambda x, N=None, increasing=False: VANDER(x, N=integers(N), increasing=increasing))


def _fit(x: Array, y: Array, w: Array, deg: int, rcond: float) -> tuple[Array, Array, list[Array]]:
    """The weighted design matrix with columns scaled as NumPy scales them, the scales, and what lstsq makes of it."""
    design, targets = np.vander(x + 0.0, deg + 1), y + 0.0
    if w is not None:
        design, targets = design * w[:, None], (targets.T * w).T
    scales = np.sqrt((design * design).sum(0))
    design = design / scales
    return design, scales, list(np.linalg.lstsq(design, targets, rcond))


def _coefficients(x: Array, y: Array, w: Array = None, *, deg: int, rcond: float, full: bool) -> Array:
    _, scales, (solution, *_) = _fit(x, y, w, deg, rcond)
    return (solution.T / scales).T


def _polyfit_forward(x: Array, full: bool, **others: Any) -> Array:
    # With full=True NumPy does not warn of a poor rank.
    return np.polyfit(x, full=True, **others)[0] if full else np.polyfit(x, **others)


# CuPy's polyfit multiplies the weights into y itself.
_POLYFIT = define_with_keyword_inputs("polyfit", partial(via_host, _polyfit_forward), _coefficients)


@implements(np.polyfit)
def _polyfit(x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    x, y, w, deg = as_array(x), as_array(y), None if w is None else as_array(w), int(deg)
    if rcond is None:
        rcond = x.size * np.finfo(np.result_type(x.dtype, 0.0)).eps
    coefficients = _POLYFIT({"x": x, "y": y, "w": w}, deg=deg, rcond=rcond, full=full)
    if not full and not cov:
        return coefficients
    design, scales, (_, residuals, rank, singular_values) = _fit(x, y, w, deg, rcond)
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    covariance = np.linalg.inv(design.T @ design) / np.outer(scales, scales)
    covariance = covariance if y.ndim == 1 else covariance[..., None]
    if cov == "unscaled":
        return coefficients, covariance
    if len(x) <= deg + 1:
        raise ArgumentError(f'To scale its covariance, polyfit needs over {deg + 1} points. Pass cov="unscaled".')
    return coefficients, covariance * residuals / (len(x) - deg - 1)


def _piecewise_linear(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None) -> Array:
    x, xp, fp = cast(x, float), cast(xp, float), cast(fp, np.promote_types(fp.dtype, float))
    if period is not None:
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp, fp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])
    widths = np.diff(xp)
    if (widths < 0).any():
        raise AutogradError("np.interp's result means nothing unless xp increases. Sort xp, and fp with it.")
    slopes = resized(over_nonzero(np.diff(fp), widths), 0, len(xp) + 1, before=1)
    segment = np.searchsorted(xp, x, "right")
    knot = np.maximum(segment - 1, 0)
    offset, slope = x - xp[knot], slopes[segment]
    on_knot = offset == 0
    if on_knot.any():
        slope = np.where(on_knot, (slope + slopes[knot]) / 2, slope)
    values = fp[knot] + slope * offset
    values = values if left is None else np.where(x < xp[0], left, values)
    return values if right is None else np.where(x > xp[-1], right, values)


def _interp_forward(x: Array, xp: Array, fp: Array, **scalars: Any) -> Array:
    # NumPy takes a complex end value only as a scalar, not as a 0-d array.
    return np.interp(x, xp, fp, **{name: v.item() if is_array(v) else v for name, v in scalars.items()})


_INTERP = define_with_keyword_inputs("interp", _interp_forward, _piecewise_linear)


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    return _INTERP({"x": x, "xp": xp, "fp": fp, "left": left, "right": right, "period": period})
