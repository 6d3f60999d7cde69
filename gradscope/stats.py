"""Norms and summaries that neither overflow nor underflow, for everything that measures an array."""

import contextlib
import math
from collections.abc import Callable, Sequence
from itertools import count, islice, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradscope.backend import GPU_IN_USE, Array, fetch, is_gpu_array

Positions: TypeAlias = NDArray[np.intp]
SUMMARY = np.dtype([("norm", "f8"), ("rms", "f8"), ("max_abs", "f8"), ("zero_fraction", "f8"), ("finite", "?")])

# A sum of squares in this range lost nothing to overflow or underflow, even in float32.
_SAFE_SQUARES = (1e-28, 1e30)
# Arrays up to this size are measured in stacks, where NumPy's cost per call would otherwise dominate.
_STACKED_SIZE = 4096
_FEW_ARRAYS = 32
_SMALLEST_STACK = 4
_STACK_ELEMENTS = 1 << 16
# BLAS sums float32 in float32, so long sums go in pieces.
_DOT_ELEMENTS = 1 << 20


class Pending(NamedTuple):
    """A measurement that has been started on the device, and is finished on the host by `settle`."""

    needed: Sequence[Array]
    finish: Callable[[list[Array]], Any] = list


def together(measurements: Sequence[Pending], finish: Callable[..., Any]) -> Pending:
    """One measurement, whose result is `finish` of the others' results."""

    def finish_all(fetched: list[Array]) -> Any:
        rest = iter(fetched)
        return finish(*[each(list(islice(rest, len(needed)))) for needed, each in measurements])

    return Pending([x for measurement in measurements for x in measurement.needed], finish_all)


def settle(*measurements: Pending) -> Any:
    """The result of each measurement, for one transfer in all."""
    needed, finish = together(measurements, lambda *results: results)
    return finish(fetch(needed))


def _as_real(x: Array) -> Array:
    """Real numbers with the magnitudes of `x`, in a dtype that BLAS can multiply."""
    if x.dtype.char in "fd":
        return x
    if x.dtype.kind == "c":
        return _as_real(abs(x))
    return x.astype(np.float32 if x.dtype == np.float16 else np.float64)


def sum_of_squares(x: Array) -> Array:
    """The sum of the squared magnitudes, left on the device of `x`. Hand it to `norm_from`: it may be out of range."""
    return _flat_squares(_as_real(x).ravel("K"))


def _flat_squares(flat: Array) -> Array:
    if type(flat) is not np.ndarray and is_gpu_array(flat):
        return np.square(flat, dtype=np.float64).sum()
    if flat.size <= _DOT_ELEMENTS:
        return float(np.vdot(flat, flat))
    return sum(_flat_squares(flat[i : i + _DOT_ELEMENTS]) for i in range(0, flat.size, _DOT_ELEMENTS))


def norm_from(squares: float, x: Array) -> float:
    """The `norm` of `x`, given its `sum_of_squares`. Only at extreme scales does this look at `x` again."""
    if _SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1] or x.size == 0:
        return math.sqrt(squares)
    # A GPU sums in float64, which has room for the squares of every narrower type.
    if math.isnan(squares) or (is_gpu_array(x) and x.dtype.char not in "dD"):
        return math.sqrt(squares)
    flat = _as_real(x).ravel("K")
    peak = float(abs(flat).max())
    if peak == 0 or not math.isfinite(peak):
        return peak
    return peak * math.sqrt(sum_of_squares(flat.astype(np.float64) / peak))


def norm(x: Array) -> float:
    """The L2 norm of all elements: NaN if any is NaN, otherwise inf if any is infinite."""
    return norm_from(float(sum_of_squares(x)), x)


def norms(arrays: Sequence[Array]) -> list[float]:
    """The `norm` of each array. From a GPU they all come in one transfer."""
    found: list[float] = settle(start_norms(arrays))[0]
    return found


def start_norms(arrays: Sequence[Array]) -> Pending:
    """The `norms`, with as little work for each as small ones allow."""
    if set(map(type, arrays)) - {np.ndarray}:
        return Pending([*map(sum_of_squares, arrays)], lambda sums: [*map(norm_from, map(float, sums), arrays)])
    if len(arrays) < _FEW_ARRAYS:
        found = list(map(norm, arrays))
    else:
        squares = np.zeros(len(arrays))
        alone, stacks = _grouped(arrays, _sizes(arrays))
        with np.errstate(all="ignore"):
            squares[alone] = [sum_of_squares(arrays[i]) for i in alone]
            for chosen in stacks:
                rows = _rows(arrays, chosen)
                squares[chosen] = np.vecdot(rows, rows)
        found = _norms_from(squares, arrays).tolist()
    return Pending([], lambda _: found)


def _norms_from(squares: NDArray[np.float64], arrays: Sequence[Array], nonzero: Any = True) -> NDArray[np.float64]:
    """`norm_from` for many arrays. Those known to be all zero need no second look."""
    found, is_safe = np.sqrt(squares), (squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1])
    for i in (nonzero & ~is_safe).nonzero()[0].tolist():
        found[i] = norm_from(squares[i], arrays[i])
    return found


def _sizes(arrays: Sequence[Array]) -> Positions:
    return np.array([x.size for x in arrays], np.intp)


def _grouped(arrays: Sequence[Array], sizes: Positions) -> tuple[list[int], list[Positions]]:
    """The positions of the arrays to measure one by one, and of each stack of small ones. Size 0 leaves one out."""
    if len(arrays) < _FEW_ARRAYS:
        return sizes.nonzero()[0].tolist(), []
    kinds = sizes
    if len({x.dtype for x in arrays}) > 1 or GPU_IN_USE:
        numbers: dict[Any, int] = {}
        families = [numbers.setdefault((x.dtype, is_gpu_array(x)), len(numbers)) for x in arrays]
        kinds = sizes + (sizes.max() + 1) * np.array(families)
    order = kinds.argsort(kind="stable")
    ends = np.flatnonzero(kinds[order[1:]] != kinds[order[:-1]]) + 1
    alone: list[int] = []
    stacks: list[Positions] = []
    for start, end in pairwise([0, *ends.tolist(), len(order)]):
        size = int(sizes[order[start]])
        if size and (size > _STACKED_SIZE or end - start < _SMALLEST_STACK):
            alone += order[start:end].tolist()
        elif size:
            height = _STACK_ELEMENTS // size
            stacks += [order[first : min(first + height, end)] for first in range(start, end, height)]
    return alone, stacks


def _end_to_end(arrays: list[Array]) -> Array:
    if not is_gpu_array(arrays[0]):
        # Joining their memory is several times faster than concatenating, but takes only arrays in C order.
        with contextlib.suppress(TypeError):
            return np.frombuffer(b"".join(arrays), arrays[0].dtype)
    return np.concatenate([x.ravel("K") for x in arrays])


def _rows(arrays: Sequence[Array], chosen: Positions) -> Array:
    return _as_real(_end_to_end([arrays[i] for i in chosen.tolist()])).reshape(len(chosen), -1)


def raw_summary(x: Array) -> tuple[Array, Array, Array, Array]:
    """The sum of squares, the largest and smallest element and the number of zeros, left on the device."""
    flat = _as_real(x).ravel("K")
    # On the host, `argmax` takes a fifth as long as `max` to start, and it too stops at a NaN.
    ends = (flat[flat.argmax()], flat[flat.argmin()]) if type(flat) is np.ndarray else (flat.max(), flat.min())
    return _flat_squares(flat), *ends, np.count_nonzero(flat == 0)


def _measure_rows(rows: Array) -> tuple[Array, Array, Array]:
    """The sum of squares, largest magnitude and number of zeros of each row of a real matrix, left on its device."""
    sizes, zeros = abs(rows), rows == 0
    if is_gpu_array(rows):
        return np.square(rows, dtype=np.float64).sum(axis=1), sizes.max(axis=1), zeros.sum(axis=1)
    # Along rows, `argmax` is several times faster than `max`.
    peaks = sizes[np.arange(len(rows)), sizes.argmax(axis=1)]
    return np.vecdot(rows, rows), peaks, zeros.sum(axis=1, dtype=np.uint16) if zeros.any() else 0


def _underlying(view: Array) -> Array:
    """The smallest array at hand that has the elements of `view` in the same proportions."""
    if 0 in view.strides:
        view = view[tuple(slice(None if stride else 1) for stride in view.strides)]
    base = view.base
    return base if type(base) is type(view) and base.size == view.size and base.dtype == view.dtype else view


def summarize(arrays: Sequence[Array]) -> NDArray[Any]:
    """A `SUMMARY` row for each array. From a GPU they all come in one transfer."""
    # Sums, reshapes and reductions hand on a gradient or a view of it, so about half need no measuring of their own.
    measured, own_sizes = list(arrays), _sizes(arrays)
    sizes = own_sizes.copy()
    for i in (sizes > _STACKED_SIZE).nonzero()[0].tolist():
        if arrays[i].base is not None:
            measured[i] = _underlying(arrays[i])
            sizes[i] = measured[i].size
    first_position: dict[int, int] = {}
    firsts = np.fromiter(map(first_position.setdefault, map(id, measured), count()), np.intp)
    to_measure = sizes * (firsts == np.arange(len(firsts)))
    norm, peaks, zeros = _measure_all(measured, to_measure).take(firsts, axis=1)
    sizes = np.maximum(sizes, 1)
    table = np.empty(len(arrays), SUMMARY)
    with np.errstate(over="ignore"):
        table["norm"] = norm * np.sqrt(own_sizes / sizes)
    table["rms"], table["max_abs"] = norm / np.sqrt(sizes), abs(peaks)
    table["zero_fraction"], table["finite"] = zeros / sizes, np.isfinite(peaks)
    return table


def _measure_all(arrays: Sequence[Array], sizes: Positions) -> NDArray[np.float64]:
    """Three rows: the norm, largest magnitude and number of zeros of each array."""
    squares, peaks, zeros = np.zeros((3, len(arrays)))
    alone, stacks = _grouped(arrays, sizes)
    with np.errstate(all="ignore"):
        singly, *stacked = settle(
            Pending([found for i in alone for found in raw_summary(arrays[i])]),
            *[Pending(_measure_rows(_rows(arrays, chosen))) for chosen in stacks],
        )
        squares[alone], highest, lowest, zeros[alone] = np.array(singly, float).reshape(-1, 4).T
        peaks[alone] = np.maximum(highest, -lowest)
        for chosen, found in zip(stacks, stacked, strict=True):
            squares[chosen], peaks[chosen], zeros[chosen] = found
        return np.array([_norms_from(squares, arrays, peaks != 0), peaks, zeros])
