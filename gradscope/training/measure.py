"""The statistics that the history keeps of each gradient, taken in few NumPy calls however many arrays there are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.backend import Array, is_gpu_array, to_host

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
_RUN = 8


def _sums(flat: Array) -> list[Array]:
    """What `_direct_moments` needs, left on the array's device."""
    total = flat.sum(dtype=np.float64) if is_gpu_array(flat) else np.einsum("i->", flat)
    return [total, *stats.raw_summary(flat)]


def _direct_moments(flat: Array, sums: Sequence[Array]) -> tuple[float, ...] | None:
    """The `MOMENTS` of a large array from its sums, or None where those have overflowed or would cancel."""
    total, squares, high, low, zeros = map(float, sums)
    norm, mean = stats.norm_from(squares, flat), total / flat.size
    rms, has_digits_to_spare = norm / math.sqrt(flat.size), is_gpu_array(flat) and flat.itemsize < 8
    if not (math.isfinite(norm) and (abs(mean) <= 0.99 * rms or has_digits_to_spare)):
        return None
    return norm, mean, rms and rms * math.sqrt(max(1 - (mean / rms) ** 2, 0)), low, high, zeros / flat.size


def _sample(flat: Array, count: int = _SAMPLE) -> Array:
    stride = len(flat) // count
    # A stride that shares a factor with the row length would see only some of the columns.
    while math.gcd(stride, len(flat)) > 1:
        stride -= 1
    return flat[::stride]


def _sample_of_runs(x: Array) -> Array:
    """Short runs of neighbours, since fetching one element from memory costs as much as fetching a run."""
    runs = x.reshape(-1)[: x.size - x.size % _RUN].reshape(-1, _RUN)
    return _sample(runs, _LARGE // _RUN).copy()


def _change_and_size(before: Array, after: Array) -> tuple[Array, Array]:
    # On a GPU, looking at a sample would cost a wait.
    if before.size > _HUGE and not is_gpu_array(before):
        old, new = _sample_of_runs(before), _sample_of_runs(after)
        # A sample speaks for an update of most elements, and not for one of a few rows of a table.
        if np.count_nonzero(old != new) > old.size / 2:
            before, after = old, new
    return after - before, before


def start_update_ratios(updates: Sequence[tuple[Array, Array]]) -> stats.Pending:
    """For each parameter's value before and after, the norm of its change over the norm that it had."""
    with np.errstate(all="ignore"):
        started = stats.start_norms([x for update in updates for x in _change_and_size(*update)])

    def ratios(norms: list[float]) -> list[float]:
        pairs = zip(norms[::2], norms[1::2], strict=True)
        return [change and (change / size if size else math.inf) for change, size in pairs]

    return stats.together([started], ratios)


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


def start_measuring(arrays: Sequence[Array]) -> stats.Pending:
    """An `ENTRY` for each array, none of them empty, with the `SHARES` unknown. Complex values count by magnitude."""
    with np.errstate(all="ignore"):
        flats = [(abs(x) if x.dtype.kind == "c" else x).ravel("K") for x in arrays]
        large = [i for i, x in enumerate(flats) if x.size > _LARGE and (x.dtype.char in "fd" or is_gpu_array(x))]
        sums = [stats.Pending(_sums(flats[i])) for i in large]
    samples = list(flats)
    for i in large:
        samples[i] = _sample(flats[i])

    def finish(pieces: list[NDArray[Any]], *all_sums: list[Array]) -> NDArray[Any]:
        table, direct = unmeasured(arrays, [math.nan] * len(arrays)), {}
        with np.errstate(all="ignore"):
            for i, its_sums in zip(large, all_sums, strict=True):
                if moments := _direct_moments(flats[i], its_sums):
                    direct[i] = moments
                else:
                    pieces[i] = to_host(flats[i])
            if pieces:
                _measure_pool(pieces, table)
        for name, values in zip(MOMENTS, zip(*direct.values(), strict=True), strict=False):
            table[name][list(direct)] = values
        return table

    return stats.together([stats.Pending(samples), *sums], finish)
