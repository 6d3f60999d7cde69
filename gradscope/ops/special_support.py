"""What the rules for `scipy.special` share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradscope.backend import Array, is_gpu_array
from gradscope.errors import UnsupportedError
from gradscope.ops.host import via_host
from gradscope.ops.masking import in_dtype_of
from gradscope.ops.operands import is_tensor
from gradscope.ops.registry import OPS, UFUNCS, Op, Rule, define
from gradscope.ops.sources import DETACH, cast
from gradscope.ops.ufunc_methods import register_elementwise_methods

# The central difference of order 8: the weights of f(x + k h) - f(x - k h), for k from 1.
_STENCIL = (4 / 5, -1 / 5, 4 / 105, -1 / 280)
# The step, as a part of the distance over which the function changes by a factor of e.
_RELATIVE_STEP = 0.03


def _in_result_dtype(rule: Rule, g: Array, out: Array, *inputs: Array) -> Array:
    # A real input stays real, since SciPy takes no complex orders.
    return rule(g, out, *(in_dtype_of(out if np.iscomplexobj(x) else out.real, x) for x in inputs))


def _on_any_device(ufunc: Any, *inputs: Array) -> Array:
    """CuPy's special functions pick other precisions than SciPy's, and most take real numbers only."""
    if not any(map(is_gpu_array, inputs)):
        return ufunc(*inputs)
    dtype = ufunc(*(np.empty(0, x.dtype) if is_gpu_array(x) else x for x in inputs)).dtype
    if dtype.kind == "c":
        return via_host(ufunc, *inputs)
    return cast(ufunc(*(cast(x, dtype) if is_gpu_array(x) and x.dtype.kind == "f" else x for x in inputs)), dtype)


def define_special(ufunc: Any, *rules: Rule, name: str | None = None, on_gpu: bool = True) -> Op:
    """Register a ufunc. Its rules get inputs in the result's precision, since SciPy widens float16 and scalars."""
    name = name or ufunc.__name__
    op = UFUNCS[ufunc] = define(
        f"special.{name}" if name in OPS else name,
        partial(_on_any_device if on_gpu else via_host, ufunc),
        *(partial(_in_result_dtype, rule) for rule in rules),
    )
    register_elementwise_methods(ufunc)
    return op


def refusal(message: str) -> Rule:
    """The rule for an argument that has no derivative."""

    def rule(*_: Array) -> Array:
        raise UnsupportedError(message)

    return rule


def by_shape_parameter(function: Any, position: int, rate: Callable[..., Array]) -> Rule:
    """The rule for an order or shape parameter, whose derivative has no closed form: a difference of order 8.

    `rate(*inputs)` bounds how fast the function varies with the parameter, and sets the step. The result has
    about 11 correct digits relative to the function's value.
    """

    def rule(g: Array, out: Array, *inputs: Array) -> Array:
        wide = [cast(x, np.result_type(x.dtype, float)) for x in inputs]
        step = _RELATIVE_STEP / rate(*(DETACH(x) if is_tensor(x) else x for x in wide))

        def shifted(steps: int) -> Array:
            return UFUNCS[function](*wide[:position], wide[position] + steps * step, *wide[position + 1 :])

        slope = sum(weight * (shifted(k) - shifted(-k)) for k, weight in enumerate(_STENCIL, start=1)) / step
        return g * cast(slope, out.dtype)

    return rule


def log_size(x: Array) -> Array:
    """`|log |x||`, finite at 0 and at infinity."""
    return np.minimum(np.abs(np.log(np.abs(x))), 750)
