"""An array of any size and rank as a few kilobytes: statistics, a histogram and a heat map."""

import math
from collections.abc import Callable
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.backend import Array, to_host
from gradscope.display import number, percent
from gradscope.plots.palette import brief

BINS = 31
MAX_ROWS, MAX_COLUMNS = 36, 64
_HISTOGRAM_SAMPLE = 1 << 16
# A heat map is a string per row: z to a for negative cells, A to Z for positive ones, and these.
ZERO, NAN, INFINITE = "0", "?", "!"
_LEVELS = np.array(list(ascii_lowercase[::-1] + ZERO + ascii_uppercase))
_SHADES = len(ascii_uppercase)


def _histogram(finite: Array, low: float, high: float) -> dict[str, Any]:
    sampled = finite.size > _HISTOGRAM_SAMPLE
    if sampled:
        finite = finite[np.random.default_rng(0).integers(finite.size, size=_HISTOGRAM_SAMPLE)]
    # Halves, since the whole range may overflow.
    span = high / 2 - low / 2
    along = (to_host(finite).astype(np.float64) / 2 - low / 2) / span if span else np.full(finite.size, 0.5)
    counts = np.bincount(np.minimum((along * BINS).astype(np.intp), BINS - 1), minlength=BINS)
    zero = -low / 2 / span if low < 0 < high else None
    return {"counts": counts.tolist(), "low": brief(low), "high": brief(high), "zero": zero, "sampled": sampled}


def _in_bands(matrix: Array, most: int, extreme: Callable[..., Array]) -> Array:
    """The extreme of each band of rows. All but the last are of one height, so that a diagonal stays straight."""
    height = math.ceil(len(matrix) / most)
    whole = len(matrix) - len(matrix) % height
    bands = extreme(matrix[:whole].reshape(-1, height, matrix.shape[1]), 1)
    return np.concatenate([bands, extreme(matrix[whole:], 0)[None]]) if whole < len(matrix) else bands


def _pooled(matrix: Array, extreme: Callable[..., Array]) -> NDArray[np.float64]:
    """Pooled where the matrix lives, so that only the cells come to the host."""
    cells = _in_bands(_in_bands(matrix, MAX_ROWS, extreme).T, MAX_COLUMNS, extreme).T
    return np.asarray(to_host(cells), np.float64)


def _heat_map(x: Array, peak: float) -> dict[str, Any]:
    """The last axis across and all others down. A cell shows the element of largest size in it, so none is lost."""
    columns = next((n for n in reversed(x.shape) if n > 1), 1)
    matrix = x.reshape(-1, columns)
    highs, lows = _pooled(matrix, np.max), _pooled(matrix, np.min)
    cells = np.where(highs >= -lows, highs, lows)
    finite = np.where(np.isfinite(cells), cells, 0)
    levels = np.sign(finite) * np.clip(np.ceil(abs(finite) / (peak or 1) * _SHADES), 1, _SHADES)
    letters = np.select([np.isnan(cells), np.isinf(cells)], [NAN, INFINITE], _LEVELS[levels.astype(np.intp) + _SHADES])
    return {"rows": ["".join(row) for row in letters.tolist()], "size": matrix.shape, "peak": brief(peak)}


def summarize_array(array: Array) -> dict[str, Any]:
    """Statistics are exact. Complex numbers are shown by magnitude."""
    x = to_host(array) if np.size(array) <= _HISTOGRAM_SAMPLE else array
    if x.size == 0:
        return {"stats": [("elements", "0")]}
    if x.size == 1:
        return {"stats": [("value", f"{x.item():.6g}")]}
    with np.errstate(all="ignore"):
        x = abs(x) if x.dtype.kind == "c" else x
        x = x.astype(x.dtype if x.dtype.char in "fd" else np.float64, "C", copy=False)
        finite = x.ravel()
        rows = [("norm", number(stats.norm(x))), ("zeros", percent(int(np.count_nonzero(x == 0)) / x.size))]
        low, high = float(x.min()), float(x.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            finite = x[np.isfinite(x)]
            low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        summary = {"heat": _heat_map(x, max(-low, high))}
        if finite.size:
            unit = max(-low, high) or 1.0
            scaled = finite / unit
            spread = {"mean": float(scaled.mean()) * unit, "std": float(scaled.std()) * unit, "min": low, "max": high}
            rows += [(name, number(value or 0.0)) for name, value in spread.items()]
            summary["histogram"] = _histogram(finite, low, high)
    nans = int(np.count_nonzero(np.isnan(x))) if finite.size < x.size else 0
    problems = [f"{n:,} {what}" for n, what in ((nans, "NaN"), (x.size - finite.size - nans, "inf")) if n]
    return summary | {"stats": rows, "problems": ", ".join(problems)}
