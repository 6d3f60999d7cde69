"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for every differentiable ufunc."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gradscope.ops.choices
import gradscope.ops.complex_parts
import gradscope.ops.rounding  # noqa: F401 (the ufuncs that these three register get their methods here)
from gradscope.backend import Array, is_gpu_array, module_of
from gradscope.errors import ArgumentError, IndexRangeError
from gradscope.ops.axes import Axis, as_rows, kept_shape, reduced_axes, reduced_count, span, unreduce
from gradscope.ops.elementwise import LN2, gap
from gradscope.ops.host import via_host
from gradscope.ops.masking import MASK, divide_or_zero, in_dtype_of
from gradscope.ops.operands import along, as_array, is_tensor, on_host
from gradscope.ops.reductions import REDUCTIONS, Reduction, divide_by_count, mask_for
from gradscope.ops.regions import SCATTER, Region
from gradscope.ops.registry import UFUNCS, Op, Rule, define, implements
from gradscope.ops.scans import CUMPROD, CUMSUM, scan, through_accumulate
from gradscope.ops.sources import cast


def _last_of(accumulate: Callable[..., Array], x: Array, axis: Axis, keepdims: bool) -> Array:
    last = accumulate(as_rows(x, axis), axis=-1)[..., -1]
    return last.reshape(kept_shape(x, axis)) if keepdims else last


def _softmax_share(g: Array, out: Array, x: Array, axis: Axis, keepdims: bool, log_base: float) -> Array:
    weights = np.exp(gap(x, unreduce(out, x, axis, keepdims)) * log_base)
    # They sum to 1 already, but for ties at infinity and the rounding of a large result.
    return weights * (unreduce(g, x, axis, keepdims) / weights.sum(axis, keepdims=True))


def _hypot_share(g: Array, out: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    return unreduce(g, x, axis, keepdims) * divide_or_zero(x, unreduce(out, x, axis, keepdims))


# The ufuncs beyond those of REDUCTIONS whose order does not matter, with a rule for `reduce` and an identity.
_REORDERABLE: dict[Any, tuple[Rule, float]] = {
    np.logaddexp: (partial(_softmax_share, log_base=1.0), -np.inf),
    np.logaddexp2: (partial(_softmax_share, log_base=LN2), -np.inf),
    np.hypot: (_hypot_share, 0),
}


def _in_order(
    ufunc: Any, op: Op, a: Array, axis: Axis, dtype: Any, keepdims: bool, initial: Array, where: Any
) -> Array:
    """Reduce with a ufunc such as subtract, for which `initial` must come first."""
    a = a if dtype is None else cast(a, dtype)
    if len(reduced_axes(a, axis)) > 1:
        raise ArgumentError(f"The order of elements matters to {op.name}, so it takes only one axis.")
    if where is not True:
        if initial is None:
            raise ArgumentError(f"{op.name} has no identity, so where= needs initial= as well.")
        axis, mask = _single_axis(a, axis), mask_for(a, where)
        total = np.full_like(a, initial, shape=kept_shape(a, axis))
        for i in range(a.shape[axis]):
            ufunc(total, span(a, axis, i, i + 1), out=total, where=span(mask, axis, i, i + 1))
        return total if keepdims else total[along(axis, 0)]
    if initial is not None:
        first = np.broadcast_to(in_dtype_of(a, initial), kept_shape(a, axis))
        a = np.concatenate([first, a], _single_axis(a, axis))
    if not reduced_count(a, axis):
        raise ArgumentError(f"{op.name} has no identity, so reducing no elements needs initial=.")
    return op(a, axis=axis, keepdims=keepdims)


def _reduction(ufunc: Any, accumulate: Op) -> Callable[..., Array]:
    if ufunc in REDUCTIONS:
        return REDUCTIONS[ufunc]
    name = f"{ufunc.__name__}.reduce"
    if ufunc in _REORDERABLE:
        rule, identity = _REORDERABLE[ufunc]
        return Reduction(define(name, partial(via_host, ufunc.reduce), rule), ufunc, identity)
    # Not NumPy's own: its vectorised power.reduce and arctan2.reduce can skip all but the first and last elements.
    in_order = partial(_last_of, accumulate)
    return partial(_in_order, ufunc, define(name, in_order, expand=in_order))


def _positions(indices: Any) -> Array:
    positions = on_host(indices)
    return positions if positions.size else positions.astype(np.intp)


def _segments(starts: Array, length: int) -> tuple[Array, Array]:
    """Where each segment of a `reduceat` starts and stops. One that would be empty is its first element."""
    if ((starts < 0) | (starts >= length)).any():
        raise IndexRangeError(f"The indices of reduceat must lie from 0 to {length - 1}.")
    starts = starts.astype(np.intp, casting="same_kind")
    return starts, np.maximum(np.append(starts[1:], length), starts + 1)


def _each_segment(reduction: Callable[..., Array], x: Array, indices: Array, axis: int) -> Array:
    bounds = zip(*_segments(indices, x.shape[axis]), strict=False)
    results = [reduction(span(x, axis, int(start), int(stop)), axis, None, False, None, True) for start, stop in bounds]
    return np.stack(results, axis) if results else span(x, axis, 0, 0)


def _memberships(x: Array, indices: Array, axis: int) -> tuple[Region, Region]:
    """Every pair of a segment and an element in it, as an index of the result and an index of `x`."""
    starts, stops = _segments(indices, x.shape[axis])
    lengths = (stops - starts)[: len(starts)]
    segment = np.repeat(np.arange(len(starts)), lengths)
    element = np.arange(len(segment)) + (starts - (lengths.cumsum() - lengths))[segment]
    segments, elements = (Region(along(axis, module_of(x).asarray(i)), advanced=True) for i in (segment, element))
    return segments, elements


def _segment_sums(g: Array, out: Array, x: Array, indices: Array, axis: int) -> Array:
    segments, elements = _memberships(x, indices, axis)
    return SCATTER(segments.get(g), region=elements, shape=x.shape)


def _segment_extremes(g: Array, out: Array, x: Array, indices: Array, axis: int) -> Array:
    segments, elements = _memberships(x, indices, axis)
    members = elements.get(x)
    hits = (members == segments.get(out)) | np.isnan(members)
    shares = divide_by_count(g, SCATTER(hits.astype(float), region=segments, shape=out.shape))
    return SCATTER(MASK(segments.get(shares), hits), region=elements, shape=x.shape)


_SEGMENT_RULES: dict[Any, Rule] = {np.add: _segment_sums, np.maximum: _segment_extremes, np.minimum: _segment_extremes}


def _register_folds(ufunc: Any) -> None:
    name = ufunc.__name__
    running = {np.add: CUMSUM, np.multiply: CUMPROD}.get(ufunc) or define(
        f"{name}.accumulate", partial(via_host, ufunc.accumulate), partial(through_accumulate, step=UFUNCS[ufunc])
    )
    reduction = _reduction(ufunc, running)
    if ufunc in _SEGMENT_RULES:
        # CuPy has only add.reduceat, as a difference of running sums, where one inf spoils every later segment.
        segmented = define(f"{name}.reduceat", partial(via_host, ufunc.reduceat), _SEGMENT_RULES[ufunc])
    else:
        one_by_one = partial(_each_segment, reduction)
        segmented = define(f"{name}.reduceat", one_by_one, expand=one_by_one)

    @implements((ufunc, "reduce"))
    def reduce(
        array: Array, axis: Axis = 0, dtype: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        return reduction(array, axis, dtype, bool(keepdims), initial, where)

    @implements((ufunc, "accumulate"))
    def accumulate(array: Array, axis: int = 0, dtype: Any = None) -> Array:
        return scan(running, array, _single_axis(array, axis), dtype)

    @implements((ufunc, "reduceat"))
    def reduceat(array: Array, indices: Any, axis: int = 0, dtype: Any = None) -> Array:
        array = as_array(array) if dtype is None else cast(as_array(array), dtype)
        result = segmented(array, indices=_positions(indices), axis=_single_axis(array, axis))
        return result if dtype is None else cast(result, dtype)


def _single_axis(array: Array, axis: Axis) -> int:
    axes = reduced_axes(array, axis)
    if len(axes) != 1:
        raise ArgumentError(f"This method runs along one axis, and axis={axis} of shape {array.shape} is not one.")
    return axes[0]


def _outer(ufunc: Any, a: Array, b: Array, /, **keywords: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **keywords)


def _occurrences(cells: Array) -> Array:
    """For each entry of `cells`, how many earlier entries are equal to it."""
    order = np.argsort(cells, kind="stable")
    ordered, counts = cells[order], np.empty_like(cells)
    counts[order] = np.arange(len(cells)) - np.searchsorted(ordered, ordered)
    return counts


def _at(ufunc: Any, target: Array, index: Any, /, *operands: Array) -> None:
    """Apply `ufunc` in rounds: the first mention of each element, then the second, and so on."""
    if not target.ndim:
        target, index = target[None], (0, *(index if isinstance(index, tuple) else (index,)))
    parts = index if isinstance(index, tuple) else (index,)
    index = tuple(on_host(part) if is_tensor(part) or is_gpu_array(part) else part for part in parts)
    named = [np.broadcast_to(axis, target.shape)[index] for axis in np.indices(target.shape, sparse=True)]
    values: list[Array] = [
        x if np.isscalar(x) else np.broadcast_to(as_array(x), named[0].shape).flatten() for x in operands
    ]
    coordinates = [np.ravel(axis) for axis in named]
    rounds = _occurrences(np.ravel_multi_index(coordinates, target.shape))
    for chosen in np.split(np.argsort(rounds, kind="stable"), np.bincount(rounds).cumsum()[:-1]):
        cells = tuple(axis[chosen] for axis in coordinates)
        target[cells] = ufunc(target[cells], *(x if not np.ndim(x) else x[chosen] for x in values))


def register_elementwise_methods(ufunc: Any) -> None:
    """Serve `ufunc.at` and `ufunc.outer`, which are compositions of the ufunc itself."""
    if ufunc.nin <= 2:
        implements((ufunc, "at"))(partial(_at, ufunc))
    if ufunc.nin == 2:
        implements((ufunc, "outer"))(partial(_outer, ufunc))


_elementwise: Any
for _elementwise in [ufunc for ufunc in UFUNCS if getattr(ufunc, "signature", None) is None]:
    register_elementwise_methods(_elementwise)
    if _elementwise.nin == 2 and _elementwise is not np.ldexp:
        _register_folds(_elementwise)
