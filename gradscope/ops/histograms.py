"""Counting into bins. Which bin a value falls in carries no gradient; its weight and the bins' edges do."""

from typing import Any

import numpy as np

from gradscope.backend import Array, is_array
from gradscope.ops.operands import as_array, has_tensor, on_host
from gradscope.ops.registry import define, implements
from gradscope.ops.sources import DETACH, cast

BINCOUNT = define("bincount", np.bincount, None, lambda g, out, x, weights, minlength: g[cast(x, np.intp)])


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    if weights is None:
        return np.bincount(on_host(x), minlength=minlength)
    x = as_array(x)
    return BINCOUNT(x if x.size else cast(x, np.intp), as_array(weights), minlength=minlength)


def _histogram_rule(g: Array, out: Array, a: Array, edges: Array, weights: Array) -> Array:
    # The last bin includes its right edge.
    bins = np.clip(np.searchsorted(edges, a, "right") - 1, 0, len(g) - 1)
    return np.where((a >= edges[0]) & (a <= edges[-1]), g[bins], 0)


def _weighted_counts(a: Array, edges: Array, weights: Array) -> Array:
    # CuPy sums in double precision and leaves the result so.
    return np.histogram(a, edges, weights=weights)[0].astype(weights.dtype, copy=False)


HISTOGRAM = define("histogram", _weighted_counts, None, None, _histogram_rule)


def _plain(x: Any) -> Any:
    return on_host(DETACH(as_array(x))) if has_tensor(x) or is_array(x) else x


@implements(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    a = as_array(a)
    counts, edges = np.histogram(_plain(a), _plain(bins), _plain(range))
    if np.ndim(_plain(bins)):
        edges = as_array(bins) if has_tensor(bins) else edges
    elif getattr(ends := a if range is None else as_array(range), "requires_grad", False) and ends.size:
        # The edges are spread evenly between the extremes, and move with them.
        moves = np.linspace(ends.min(), ends.max(), len(edges))
        edges = cast(edges + (moves - DETACH(moves)), edges.dtype)
    if weights is not None:
        counts = HISTOGRAM(a, edges, as_array(weights))
    return (counts / cast(np.diff(edges), float) / counts.sum() if density else counts), edges
