"""`np.pad`, in all of its modes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradscope.backend import Array, is_gpu_array, module_of
from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.ops.host import via_host
from gradscope.ops.operands import along, as_array, has_tensor, on_host, own_order
from gradscope.ops.regions import ADD_AT, Region
from gradscope.ops.registry import define, implements
from gradscope.ops.sources import cast

Widths = tuple[tuple[int, int], ...]

_STATISTICS: dict[str, Callable[..., Array]] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}


def _interior(x: Array, widths: Widths) -> tuple[slice, ...]:
    return tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True))


def _pad_forward(x: Array, widths: Widths, mode: Any, order: str, **options: Any) -> Array:
    fill = options.get("constant_values", 0)
    if mode in ("edge", "wrap", "reflect", "symmetric") and not options and x.size and is_gpu_array(x):
        # CuPy's own padding goes wrong where it is wider than the array.
        for axis, (n, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
            x = x.take(_source_of(np.arange(-before, n + after), n, mode), axis)
        return module_of(x).array(x, order=order)
    if mode != "constant" or type(fill) not in (int, float) or options.keys() - {"constant_values"}:
        return module_of(x).asarray(via_host(np.pad, x, widths, mode, **options), order=order)
    # The usual case, without the tens of microseconds that np.pad spends on its arguments.
    shape = [before + n + after for n, (before, after) in zip(x.shape, widths, strict=True)]
    padded = module_of(x).empty(shape, x.dtype, order)
    for axis, (before, after) in enumerate(widths):
        if before or after:
            padded[along(axis, slice(before))] = padded[along(axis, slice(shape[axis] - after, None))] = fill
    padded[_interior(x, widths)] = x
    return padded


def _pad_rule(g: Array, out: Array, x: Array, widths: Widths, mode: Any, **_: Any) -> Array:
    if mode == "constant":
        return g[_interior(x, widths)]
    for axis, (n, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if before or after:
            xp, border = module_of(g), np.concatenate([np.arange(before), np.arange(-after, 0)])
            sources = xp.asarray(_source_of(np.where(border < 0, border + n + after, border - before), n, mode))
            inside, outside = g[along(axis, slice(before, before + n))], g[along(axis, xp.asarray(border))]
            g = ADD_AT(inside, outside, region=Region(along(axis, sources), True))
    return g


def _source_of(positions: Array, n: int, mode: str) -> Array:
    """Which of an axis's `n` elements is copied to each position beyond its ends."""
    if mode == "edge" or n == 1:
        return np.clip(positions, 0, n - 1)
    if mode == "wrap":
        return positions % n
    period = 2 * n if mode == "symmetric" else 2 * n - 2
    return np.minimum(positions % period, (-positions - (mode == "symmetric")) % period)


def _odd_reflection(x: Array, width: int, repeats_edge: bool) -> Array:
    """The `width` rows after the last row of `x`: its mirror image through that row, again and again."""
    blocks, edge = [x[:0]], x[-1:]
    if len(x) == 1:
        return np.repeat(x, width, 0)
    for _ in range(0, width, len(x) - (not repeats_edge)):
        x = 2 * edge - x[::-1]
        edge = x[-1:]
        blocks.append(x if repeats_edge else x[1:])
    return np.concatenate(blocks)[:width]


def _border(x: Array, width: int, mode: str, setting: Any) -> Array:
    """The `width` rows that follow the last row of `x`."""
    if mode in ("reflect", "symmetric"):
        return _odd_reflection(x, width, mode == "symmetric")
    if mode == "linear_ramp":
        return np.linspace(setting, x[-1], width, endpoint=False)[::-1]
    if mode in _STATISTICS:
        setting = _STATISTICS[mode](x if setting is None else x[-round(setting) :], axis=0)
    return np.broadcast_to(setting, (width, *x.shape[1:]))


def _extrapolate(x: Array, widths: Widths, mode: str, order: str, **options: Any) -> Array:
    """Pad by composition. As in NumPy, the corners come from the borders of earlier axes."""
    default = None if mode in _STATISTICS else 0
    given = next((value for key, value in options.items() if key != "reflect_type"), default)
    settings = np.broadcast_to(as_array(given), (x.ndim, 2))
    for axis, (before, after) in enumerate(widths):
        rows = np.moveaxis(x, axis, 0)
        first = [_border(rows[::-1], before, mode, settings[axis, 0])[::-1]] if before else []
        last = [_border(rows, after, mode, settings[axis, 1])] if after else []
        x = np.moveaxis(np.concatenate([cast(part, x.dtype) for part in (*first, rows, *last)]), 0, axis)
    return x


PAD = define("pad", _pad_forward, _pad_rule)
# The modes that compute new values, where `PAD` only copies.
EXTRAPOLATING_PAD = define("pad.extrapolate", _pad_forward, expand=_extrapolate)


def _widths(pad_width: Any, ndim: int) -> Widths:
    if isinstance(pad_width, dict):
        by_axis = {range(ndim)[axis]: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(ndim)]
    if type(pad_width) is int and pad_width >= 0:
        return ((pad_width, pad_width),) * ndim
    given = on_host(pad_width)
    if given.dtype.kind != "i":
        raise ArgumentTypeError(f"pad_width must hold integers, not {given.dtype}.")
    pairs = np.empty((ndim, 2), np.intp)
    pairs[...] = given
    widths = tuple((before, after) for before, after in pairs.tolist())
    if any(min(pair) < 0 for pair in widths):
        raise ArgumentError(f"pad_width cannot be negative, and is {given.tolist()}. Crop with a slice.")
    return widths


def _pad_with(function: Callable[..., Any], x: Array, widths: Widths, options: dict[str, Any]) -> Array:
    padded = PAD(x, widths=widths, mode="constant", order=own_order(x))
    for axis, pair in enumerate(widths):
        lines = np.moveaxis(padded, axis, -1)
        for index in np.ndindex(lines.shape[:-1]):
            function(lines[(*index, ...)], pair, axis, options)
    return padded


@implements(np.pad)
def _pad(array: Array, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    widths, order = _widths(pad_width, array.ndim), own_order(array)
    if callable(mode):
        return _pad_with(mode, array, widths, options)
    if not widths:
        mode, options = "constant", {}
    if (mode, *options) in (("constant", "constant_values"), ("linear_ramp", "end_values")) and has_tensor(
        list(options.values())
    ):
        return _extrapolate(array, widths, mode, order, **options).copy(order)
    if mode == "linear_ramp" or mode in _STATISTICS or options.get("reflect_type") == "odd":
        return EXTRAPOLATING_PAD(array, widths=widths, mode=mode, order=order, **options)
    return PAD(
        array, widths=widths, mode="constant" if mode == "empty" and not options else mode, order=order, **options
    )
