"""The parts of a complex number, and what they are for a real one. At 0 none of them passes a gradient."""

import numpy as np

from gradscope.backend import Array, module_of
from gradscope.ops.elementwise import RADIANS_PER_DEGREE
from gradscope.ops.masking import MASK, conjugate_if_complex, is_complex, replace_where
from gradscope.ops.operands import as_array
from gradscope.ops.registry import Op, define, define_ufunc, differentiable, implements
from gradscope.ops.sources import cast

define_ufunc(np.conjugate, lambda g, out, z: conjugate_if_complex(g))
define_ufunc(np.fabs, lambda g, out, x: g * np.sign(x))


@differentiable(np.absolute)
def _absolute(g: Array, out: Array, z: Array) -> Array:
    if is_complex(z) and type(z) is np.ndarray:
        # A complex sign takes the root again. It is needed only at 0 and where this quotient leaves the range.
        scale = g / out
        if np.isfinite(scale).all() and (out < np.finfo(out.dtype).max ** 0.5).all():
            return np.conjugate(z) * scale
    return g * conjugate_if_complex(np.sign(z))


def _angle(g: Array, out: Array, z: Array, deg: bool) -> Array:
    if not is_complex(z):
        return np.zeros_like(g)
    # Not divide_or_zero: on a GPU, a complex number over an infinity is NaN.
    at_origin = z == 0
    return MASK(g / RADIANS_PER_DEGREE if deg else g, ~at_origin) / replace_where(at_origin, 1, z) * -1j


@differentiable(np.sign)
def _sign(g: Array, out: Array, z: Array) -> Array:
    # A complex sign is exp(i * angle).
    return _angle(np.real(g * out * 1j), out, z, deg=False) if is_complex(z) else np.zeros_like(g)


REAL = define("real", np.real, lambda g, out, z: g, view="read-only")
IMAG = define("imag", np.imag, lambda g, out, z: g * -1j if is_complex(z) else np.zeros_like(g), view="read-only")
ANGLE = define("angle", np.angle, _angle)


def _from_parts(real: Array, imag: Array) -> Array:
    # Not real + 1j * imag, which turns an infinite imaginary part into a real NaN.
    z = module_of(real).empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real.dtype, 1j))
    z.real[...], z.imag[...] = real, imag
    return z


FROM_PARTS = define("complex", _from_parts, lambda g, out, real, imag: g.real, lambda g, out, real, imag: -g.imag)


def with_part(z: Array, part: Op, value: Array) -> Array:
    """`z` with `value` as its `REAL` or its `IMAG` part."""
    value = cast(np.real(as_array(value)), np.finfo(z.dtype).dtype)
    return FROM_PARTS(value, z.imag) if part is REAL else FROM_PARTS(z.real, value)


@implements(np.real)
def _real(val: Array) -> Array:
    return REAL(val) if is_complex(val) else val


@implements(np.imag)
def _imag(val: Array) -> Array:
    return IMAG(val)


@implements(np.angle)
def _np_angle(z: Array, deg: bool = False) -> Array:
    return ANGLE(z, deg=bool(deg))


@implements(np.real_if_close)
def _real_if_close(a: Array, tol: float = 100) -> Array:
    if not is_complex(a):
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return REAL(a) if np.all((a.imag < limit) & (a.imag > -limit)) else a
