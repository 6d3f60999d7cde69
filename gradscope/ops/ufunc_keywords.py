"""The keywords that every ufunc takes, served by other ops around a plain call."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradscope.backend import Array
from gradscope.ops.creation import in_order
from gradscope.ops.operands import as_array, as_tuple, has_tensor
from gradscope.ops.shapes import order_letter
from gradscope.ops.sources import cast

LOOP_KEYWORDS = frozenset(["dtype", "signature", "casting"])
AXIS_KEYWORDS = frozenset(["axes", "axis", "keepdims"])


def in_loop_dtypes(
    ufunc: Any, operands: Sequence[Any], dtype: Any = None, signature: Any = None, casting: Any = "same_kind"
) -> list[Array]:
    """The operands in the dtypes of the loop that NumPy would choose."""
    weak = [x if type(x) in (int, float, complex) else as_array(x) for x in operands]
    loop = ufunc.resolve_dtypes(
        (*(getattr(x, "dtype", type(x)) for x in weak), *[None] * ufunc.nout),
        signature=signature or (*[None] * ufunc.nin, *[dtype] * ufunc.nout),
        casting=casting,
    )
    return [cast(x, to) if hasattr(x, "dtype") else to.type(x) for x, to in zip(weak, loop, strict=False)]


def along_core_axes(ufunc: Any, call: Callable[..., Array], *operands: Any, **keywords: Any) -> Array:
    """`call(*operands)` for a ufunc such as matmul, with its vectors and matrices where `axes=` or `axis=` says."""
    arrays = [as_array(x) for x in operands]
    # NumPy itself checks the keywords, on arrays of one element.
    ufunc(*(np.zeros((1,) * x.ndim) for x in arrays), **keywords)
    if "axes" in keywords:
        places = [as_tuple(axes) for axes in keywords["axes"]]
    elif "axis" in keywords:
        places = [as_tuple(keywords["axis"])] * (len(arrays) + bool(keywords.get("keepdims")))
    else:
        places = [()] * len(arrays)
    result = call(*(np.moveaxis(x, axes, _last(axes)) for x, axes in zip(arrays, places, strict=False)))
    result = result[..., None] if keywords.get("keepdims") else result
    axes = places[-1] if len(places) > len(arrays) else ()
    return np.moveaxis(result, _last(axes), axes) if axes else result


def _last(axes: Sequence[int]) -> range:
    return range(-len(axes), 0)


def laid_out(result: Array, operands: Sequence[Any], order: Any) -> Array:
    """`result` in the memory order that `order=` asks for, which decides which later reshapes are views."""
    letter = order_letter(order or "K")
    if letter == "A":
        letter = "F" if all(as_array(x).flags.f_contiguous for x in operands) else "C"
    return in_order(result, letter)


def where_chosen(call: Callable[..., Any], mask: Array, *operands: Any) -> Any:
    """`call` on the elements that `mask` selects. The others are never computed, so their NaNs reach nothing."""
    return call(
        *(np.broadcast_to(as_array(x), mask.shape)[mask] if has_tensor(x) or np.ndim(x) else x for x in operands)
    )
