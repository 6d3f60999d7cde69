"""Norms and summaries that neither overflow nor underflow, for everything that measures an array."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradscope.backend import Array, fetch, is_gpu_array, module_of

SUMMARY = np.dtype([("norm", "f8"), ("rms", "f8"), ("max_abs", "f8"), ("zero_fraction", "f8"), ("finite", "?")])

# A sum of squares in this range lost nothing to overflow or underflow, even in float32.
_SAFE_SQUARES = (1e-28, 1e30)
# Arrays up to this size are measured in stacks, where NumPy's cost per call would otherwise dominate.
_STACKED_SIZE = 4096
_FEW_ARRAYS = 10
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
    flat = _as_real(x).ravel("K")
    if is_gpu_array(flat):
        return np.square(flat, dtype=np.float64).sum()
    if flat.size <= _DOT_ELEMENTS:
        return float(np.vdot(flat, flat))
    return sum(sum_of_squares(flat[i : i + _DOT_ELEMENTS]) for i in range(0, flat.size, _DOT_ELEMENTS))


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
        with np.errstate(all="ignore"):
            for chosen, rows in _stacks(arrays):
                squares[chosen] = np.vecdot(rows, rows) if len(rows) > 1 else sum_of_squares(rows)
        found = np.sqrt(squares).tolist()
        for i in np.flatnonzero(~((squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1]))).tolist():
            found[i] = norm(arrays[i])
    return Pending([], lambda _: found)


def _measure(rows: Array) -> tuple[Array, Array, Array]:
    """The sum of squares, largest magnitude and number of zeros of each row of a real matrix, left on its device."""
    if len(rows) == 1:
        return sum_of_squares(rows), np.maximum(rows.max(), -rows.min()), np.count_nonzero(rows == 0)
    sizes, zeros = abs(rows), rows == 0
    if is_gpu_array(rows):
        return np.square(rows, dtype=np.float64).sum(axis=1), sizes.max(axis=1), zeros.sum(axis=1)
    # Along rows, `argmax` is several times faster than `max`, and it too stops at a NaN.
    peaks = sizes[np.arange(len(rows)), sizes.argmax(axis=1)]
    return np.vecdot(rows, rows), peaks, zeros.sum(axis=1, dtype=np.uint16) if zeros.any() else 0


def _stacks(arrays: Sequence[Array]) -> Iterator[tuple[list[int], Array]]:
    """The arrays that are not empty as rows of real matrices, with the position of each row's array."""
    alike = defaultdict(list)
    for position, x in enumerate(arrays):
        alike[x.shape, x.dtype, type(x)].append(position)
    for (shape, _, _), positions in alike.items():
        size = math.prod(shape)
        if size == 0:
            continue
        per_stack = _STACK_ELEMENTS // size if size <= _STACKED_SIZE else 1
        for start in range(0, len(positions), per_stack):
            chosen = positions[start : start + per_stack]
            first = arrays[chosen[0]]
            stack = first.ravel("K") if len(chosen) == 1 else module_of(first).array([arrays[i] for i in chosen])
            yield chosen, _as_real(stack).reshape(len(chosen), size)


def _underlying(view: Array) -> Array:
    """The smallest array at hand that has the elements of `view` in the same proportions."""
    if 0 in view.strides:
        view = view[tuple(slice(None if stride else 1) for stride in view.strides)]
    base = view.base
    return base if type(base) is type(view) and base.size == view.size and base.dtype == view.dtype else view


def summarize(arrays: Sequence[Array]) -> NDArray[Any]:
    """A `SUMMARY` row for each array. From a GPU they all come in one transfer."""
    # Sums, reshapes and reductions hand on a gradient or a view of it, so about half need no measuring of their own.
    measured = [x if x.base is None or x.size <= _STACKED_SIZE else _underlying(x) for x in arrays]
    identities = list(map(id, measured))
    distinct = dict(zip(identities, measured, strict=True))
    row_of = dict(zip(distinct, range(len(distinct)), strict=True))
    rows = np.fromiter(map(row_of.__getitem__, identities), np.intp, len(arrays))
    sizes, own_sizes = _sizes(distinct.values())[rows], _sizes(arrays)
    norm, peaks, zeros = _measure_all(list(distinct.values()))[:, rows]
    table = np.empty(len(arrays), SUMMARY)
    with np.errstate(over="ignore"):
        table["norm"] = norm * np.sqrt(own_sizes / sizes)
    table["rms"], table["max_abs"] = norm / np.sqrt(sizes), abs(peaks)
    table["zero_fraction"], table["finite"] = zeros / sizes, np.isfinite(peaks)
    return table


def _sizes(arrays: Collection[Array]) -> NDArray[np.intp]:
    """The size of each array, with 1 for an empty one so that it can divide."""
    return np.maximum(np.fromiter(map(attrgetter("size"), arrays), np.intp, len(arrays)), 1)


def _measure_all(arrays: Sequence[Array]) -> NDArray[np.float64]:
    """Three rows: the norm, largest magnitude and number of zeros of each array."""
    squares, peaks, zeros = np.zeros((3, len(arrays)))
    with np.errstate(all="ignore"):
        started = [(np.array(chosen), Pending(_measure(rows))) for chosen, rows in _stacks(arrays)]
        for (chosen, _), found in zip(started, settle(*(pending for _, pending in started)), strict=True):
            squares[chosen], peaks[chosen], zeros[chosen] = found
        norm = np.sqrt(squares)
        for i in np.flatnonzero(~((squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1])) & (peaks != 0)).tolist():
            norm[i] = norm_from(squares[i], arrays[i])
    return np.stack([norm, peaks, zeros])
