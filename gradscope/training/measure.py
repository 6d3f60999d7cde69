"""The statistics that the history keeps of each gradient, taken in few NumPy calls however many arrays there are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.backend import Array, to_host

OCTAVES = 32
MOMENTS = ("norm", "mean", "std", "min", "max", "zero_fraction")
SHARES = ("update_ratio", "dead_fraction", "saturated_fraction")
COUNTS = ("size", "nan_count", "inf_count")
ENTRY = np.dtype(
    [
        ("series", "i4"),
        *((name, "f8") for name in MOMENTS + SHARES),
        *((name, "i8") for name in COUNTS),
        # The share of elements in each factor of two of magnitude, upwards. The last bin ends at 2 ** top.
        ("top", "i4"),
        ("histogram", "f2", (OCTAVES,)),
    ]
)
_UNKNOWN = np.zeros(1, ENTRY)
_UNKNOWN[[*MOMENTS, *SHARES]] = np.nan

# The histogram of a large array and the update ratio of a huge one come from an even sample. All else is exact.
_SAMPLE, _LARGE, _HUGE = 512, 2048, 50_000


def _direct_moments(flat: Array) -> tuple[float, ...] | None:
    """The `MOMENTS` of a large array in its own precision, or None where that would overflow or cancel."""
    norm, mean = stats.norm(flat), float(np.einsum("i->", flat)) / flat.size
    rms = norm / math.sqrt(flat.size)
    if not (math.isfinite(norm) and abs(mean) <= 0.99 * rms):
        return None
    std = rms and rms * math.sqrt(1 - (mean / rms) ** 2)
    return norm, mean, std, float(flat.min()), float(flat.max()), int(np.count_nonzero(flat == 0)) / flat.size


def _sample(flat: Array, count: int = _SAMPLE) -> Array:
    stride = flat.size // count
    # A stride that shares a factor with the row length would see only some of the columns.
    while math.gcd(stride, flat.size) > 1:
        stride -= 1
    return flat[::stride]


def update_ratio(before: Array, after: Array) -> float:
    """The norm of a parameter's change over the norm that it had."""
    if before is after:
        return 0.0
    with np.errstate(all="ignore"):
        if before.size > _HUGE:
            old, new = (_sample(x.reshape(-1), _LARGE) for x in (before, after))
            # A sample speaks for an update of most elements, and not for one of a few rows of a table.
            if np.count_nonzero(old != new) > old.size / 2:
                before, after = old, new
        change, size = stats.norm(after - before), stats.norm(before)
    return change and (change / size if size else math.inf)


def _measure_pool(pieces: Sequence[NDArray[Any]], table: NDArray[Any]) -> None:
    sizes = np.array([piece.size for piece in pieces])
    starts, owner = sizes.cumsum() - sizes, np.arange(len(sizes)).repeat(sizes)
    pool = np.concatenate(pieces, dtype=np.float64)
    low, high = np.minimum.reduceat(pool, starts), np.maximum.reduceat(pool, starts)
    peak, counted = np.maximum(-low, high), pool != 0
    table["min"], table["max"] = low, high
    table["zero_fraction"] = 1 - np.add.reduceat(counted, starts) / sizes
    if not np.isfinite(peak).all():
        table["nan_count"] = np.add.reduceat(np.isnan(pool), starts)
        table["inf_count"] = np.add.reduceat(np.isinf(pool), starts)
        counted &= np.isfinite(pool)
        peak = np.maximum.reduceat(np.where(counted, abs(pool), 0), starts)
    # Dividing by a power of two near the peak is exact, and keeps the squares in range.
    top = table["top"] = np.frexp(peak)[1]
    unit = np.ldexp(1.0, top - 1)
    pool /= unit.repeat(sizes)
    mean = np.add.reduceat(pool, starts) / sizes
    table["mean"] = unit * mean
    table["norm"] = unit * np.sqrt(np.add.reduceat(pool * pool, starts))
    table["std"] = unit * np.sqrt(np.add.reduceat(np.square(pool - mean.repeat(sizes)), starts) / sizes)
    octave = np.maximum(np.frexp(pool)[1] + (OCTAVES - 2), 0)
    counts = np.bincount((owner * OCTAVES + octave)[counted], minlength=len(sizes) * OCTAVES)
    table["histogram"] = counts.reshape(-1, OCTAVES) / sizes[:, None]


def unmeasured(arrays: Sequence[Array], norms: Sequence[float]) -> NDArray[Any]:
    """An `ENTRY` for each finite array that has only its size and norm."""
    table = _UNKNOWN.repeat(len(arrays))
    table["size"], table["norm"] = [x.size for x in arrays], norms
    return table


def measure(arrays: Sequence[Array]) -> NDArray[Any]:
    """An `ENTRY` for each array, none of them empty, with the `SHARES` unknown. Complex values count by magnitude."""
    table = unmeasured(arrays, [math.nan] * len(arrays))
    pieces, direct = [], {}
    with np.errstate(all="ignore"):
        for i, x in enumerate(arrays):
            flat = (abs(x) if x.dtype.kind == "c" else x).ravel("K")
            if flat.size > _LARGE and flat.dtype.char in "fd" and (moments := _direct_moments(flat)):
                direct[i], flat = moments, _sample(flat)
            pieces.append(to_host(flat))
        if pieces:
            _measure_pool(pieces, table)
    for name, values in zip(MOMENTS, zip(*direct.values(), strict=True), strict=False):
        table[name][list(direct)] = values
    return table
