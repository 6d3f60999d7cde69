"""Functions that carry no gradient: comparisons, searches, shape queries and array creation."""

import math
from typing import Any

import numpy as np

from gradscope.backend import Array
from gradscope.ops.axes import reduced_axes
from gradscope.ops.operands import is_tensor
from gradscope.ops.registry import CONSTANT, CREATORS, implements

_COMPARISONS = """
    equal not_equal less less_equal greater greater_equal allclose isclose array_equal array_equiv isin
    isnan isinf isfinite isneginf isposinf iscomplex isreal signbit spacing
"""
_LOGIC_AND_INTEGERS = """
    all any logical_and logical_or logical_xor logical_not
    bitwise_and bitwise_or bitwise_xor bitwise_count invert left_shift right_shift gcd lcm packbits unpackbits
"""
_POSITIONS = """
    argmax argmin nanargmax nanargmin argsort argpartition lexsort argwhere nonzero flatnonzero count_nonzero
    searchsorted digitize ix_ ravel_multi_index unravel_index diag_indices_from tril_indices_from triu_indices_from
"""
_DESCRIPTIONS = """
    min_scalar_type common_type einsum_path array2string array_repr array_str save savez savez_compressed savetxt
"""
CONSTANT.update(getattr(np, name) for name in (_COMPARISONS + _LOGIC_AND_INTEGERS + _POSITIONS + _DESCRIPTIONS).split())
CONSTANT.add(np.linalg.matrix_rank)

_CREATORS = "zeros ones empty eye identity tri arange zeros_like ones_like empty_like"
CREATORS.update(getattr(np, name) for name in _CREATORS.split())

# These must not read the values, which would cost a copy of an array that is being filled.
CONSTANT.update([np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast])
implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
implements(np.isrealobj)(lambda x: x.dtype.kind != "c")
implements(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))


@implements(np.size)
def _size(a: Array, axis: Any = None) -> int:
    return math.prod(a.shape[i] for i in reduced_axes(a, axis))


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return np.result_type(*(x.dtype if is_tensor(x) else x for x in arrays_and_dtypes))
