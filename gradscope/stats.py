"""Norms and summaries that neither overflow nor underflow, for everything that measures an array."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope.backend import Array, module_of, to_host

SUMMARY = np.dtype([("norm", "f8"), ("rms", "f8"), ("max_abs", "f8"), ("zero_fraction", "f8"), ("finite", "?")])

# A sum of squares in this range lost nothing to overflow or underflow, even in float32.
_SAFE_SQUARES = (1e-28, 1e30)
# Arrays up to this size are measured in stacks, where NumPy's cost per call would otherwise dominate.
_STACKED_SIZE = 4096
_STACK_ELEMENTS = 1 << 16
# BLAS sums float32 in float32, so long sums go in pieces.
_DOT_ELEMENTS = 1 << 20


def _as_real(x: Array) -> Array:
    """Real numbers with the magnitudes of `x`, in a dtype that BLAS can multiply."""
    if x.dtype.char in "fd":
        return x
    if x.dtype.kind == "c":
        return _as_real(abs(x))
    return x.astype(np.float32 if x.dtype == np.float16 else np.float64)


def _sum_of_squares(flat: Array) -> float:
    if flat.size <= _DOT_ELEMENTS:
        return float(np.vdot(flat, flat))
    return sum(_sum_of_squares(flat[i : i + _DOT_ELEMENTS]) for i in range(0, flat.size, _DOT_ELEMENTS))


def norm(x: Array) -> float:
    """The L2 norm of all elements: NaN if any is NaN, otherwise inf if any is infinite."""
    flat = _as_real(x).ravel("K")
    squares = _sum_of_squares(flat)
    if _SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1] or flat.size == 0:
        return math.sqrt(squares)
    peak = float(abs(flat).max())
    if peak == 0 or not math.isfinite(peak):
        return peak
    return peak * math.sqrt(_sum_of_squares(flat.astype(np.float64) / peak))


def norms(arrays: Sequence[Array]) -> list[float]:
    """The `norm` of each array, with as little work for each as small ones allow."""
    found = []
    with np.errstate(all="ignore"):
        for x in arrays:
            flat = x.ravel("K")
            squares = float(flat.dot(flat)) if flat.dtype.char in "fd" and flat.size <= _DOT_ELEMENTS else 0.0
            found.append(math.sqrt(squares) if _SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1] else norm(x))
    return found


def _measure(rows: Array) -> tuple[Array, Array, Array]:
    """The norm, largest magnitude and number of zeros of each row of a real matrix."""
    if len(rows) == 1:
        return norm(rows), to_host(np.maximum(rows.max(), -rows.min())), int(np.count_nonzero(rows == 0))
    peaks = to_host(abs(rows).max(axis=1))
    squares = to_host(np.einsum("ij,ij->i", rows, rows)).astype(np.float64)
    norms = np.sqrt(squares)
    for i in np.flatnonzero(~((squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1])) & (peaks != 0)):
        norms[i] = norm(rows[i])
    zeros = rows == 0
    return norms, peaks, to_host(zeros.sum(axis=1)) if zeros.any() else 0


def summarize(arrays: Sequence[Array]) -> NDArray[Any]:
    """A `SUMMARY` row for each array."""
    table = np.zeros(len(arrays), SUMMARY)
    alike = defaultdict(list)
    for position, x in enumerate(arrays):
        alike[x.shape, x.dtype, type(x)].append(position)
    with np.errstate(all="ignore"):
        for (shape, _, _), positions in alike.items():
            size = math.prod(shape)
            if size == 0:
                continue
            per_stack = _STACK_ELEMENTS // size if size <= _STACKED_SIZE else 1
            for start in range(0, len(positions), per_stack):
                chosen = positions[start : start + per_stack]
                first = arrays[chosen[0]]
                stack = first.ravel("K") if len(chosen) == 1 else module_of(first).array([arrays[i] for i in chosen])
                norms, peaks, zeros = _measure(_as_real(stack).reshape(len(chosen), size))
                table["norm"][chosen] = norms
                table["rms"][chosen] = norms / math.sqrt(size)
                table["max_abs"][chosen] = abs(peaks)
                table["zero_fraction"][chosen] = zeros / size
    table["finite"] = np.isfinite(table["max_abs"])
    return table
