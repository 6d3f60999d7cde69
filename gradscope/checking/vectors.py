"""Arrays as real vectors, and their sizes."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[Any]


def components(x: NDArray[Any]) -> Vector:
    """`x` as a real vector, in which a complex element takes two places. A view if `x` is contiguous.

    In PyTorch's convention a complex gradient is the pair of real ones, so everything past this point is real.
    """
    flat = x.ravel()
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def typical_magnitudes(x: Vector) -> Vector:
    """The finite, non-zero magnitudes among about a thousand elements."""
    magnitudes = abs(x[:: x.size // 997 | 1].astype(np.float64))
    typical: Vector = magnitudes[(magnitudes > 0) & np.isfinite(magnitudes)]
    return typical


def peak(x: Vector) -> float:
    return float(max(x.max(initial=0), -x.min(initial=0)))


def finite_part(x: Vector) -> Vector:
    return x if math.isfinite(peak(x)) else np.where(np.isfinite(x), x, 0)


def least_scale(x: Vector) -> float:
    """The scale that stands in for an element that is zero, or small by chance."""
    magnitudes = typical_magnitudes(x)
    return min(1.0, float(magnitudes.mean())) if magnitudes.size else 1.0
