"""The parts of a complex number, and what they are for a real one. At 0 none of them passes a gradient."""

import numpy as np

from gradscope.backend import Array
from gradscope.ops.elementwise import RADIANS_PER_DEGREE
from gradscope.ops.masking import conjugate_if_complex, divide_or_zero, is_complex
from gradscope.ops.registry import define, define_ufunc, differentiable, implements

define_ufunc(np.conjugate, lambda g, out, z: conjugate_if_complex(g))
define_ufunc(np.absolute, lambda g, out, z: g * conjugate_if_complex(np.sign(z)))
define_ufunc(np.fabs, lambda g, out, x: g * np.sign(x))


def _angle(g: Array, out: Array, z: Array, deg: bool) -> Array:
    if not is_complex(z):
        return np.zeros_like(g)
    return divide_or_zero(g / RADIANS_PER_DEGREE if deg else g, z) * -1j


@differentiable(np.sign)
def _sign(g: Array, out: Array, z: Array) -> Array:
    # A complex sign is exp(i * angle).
    return _angle(np.real(g * out * 1j), out, z, deg=False) if is_complex(z) else np.zeros_like(g)


REAL = define("real", np.real, lambda g, out, z: g, view="read-only")
IMAG = define("imag", np.imag, lambda g, out, z: g * -1j if is_complex(z) else np.zeros_like(g), view="read-only")
ANGLE = define("angle", np.angle, _angle)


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
