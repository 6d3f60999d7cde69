"""The forms in which front ends get their arguments, brought to one: lists, scalars, arrays and tensors."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gradscope.backend import Array, is_array, to_host
from gradscope.errors import ArgumentTypeError
from gradscope.ops.sources import cast


def is_tensor(x: object) -> bool:
    return hasattr(x, "__gradscope_apply__")


def has_tensor(x: object) -> bool:
    """Whether `x` is a tensor, or nested lists with one inside."""
    return is_tensor(x) or (isinstance(x, list | tuple) and any(map(has_tensor, x)))


def as_array(x: Any) -> Array:
    """`np.asarray` that keeps tensors and GPU arrays as they are, and stacks lists that hold tensors."""
    if is_tensor(x) or is_array(x):
        return x
    return np.stack([as_array(item) for item in x]) if has_tensor(x) else to_host(x)


def on_host(x: Any) -> NDArray[Any]:
    """Counts, positions or conditions as a NumPy array."""
    x = as_array(x)
    array: NDArray[Any] = x.numpy() if is_tensor(x) else to_host(x)
    return array


def integers(x: Any) -> Any:
    """A shape or an axis argument as plain data: None, an int or a tuple of ints."""
    if x is None or type(x) is int:
        return x
    return tuple(map(operator.index, x)) if type(x) is tuple or np.iterable(x) else operator.index(x)


def as_tuple(x: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    x = integers(x)
    return x if isinstance(x, tuple) else (x,)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """`index` applied to an axis that is not negative."""
    return (slice(None),) * axis + (index,)


def own_order(x: Array) -> Literal["C", "F"]:
    """What NumPy's order="A" means for `x`."""
    flags = x.flags
    return "F" if flags.f_contiguous and not flags.c_contiguous else "C"


def cast_by_rule(x: Array, dtype: DTypeLike, casting: Any) -> Array:
    if not np.can_cast(x.dtype, dtype, casting):
        raise ArgumentTypeError(f"Cannot cast {x.dtype} to {np.dtype(dtype)} with casting={casting!r}.")
    return cast(x, dtype)


def promoted(operands: Sequence[Any]) -> list[Array]:
    """Arrays of the operands' common dtype, in which Python's scalars have no say about precision."""
    weak = [x if type(x) in (bool, int, float, complex) else as_array(x) for x in operands]
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in weak))
    return [cast(x, dtype) if hasattr(x, "dtype") else np.asarray(x, dtype) for x in weak]
