"""Functions with several results that only make sense together, such as the factors of a matrix.

One node holds all the results end to end, and a light node for each takes its part. The work is then done once, and
the rule sees every result's gradient at once. It must: alone, each factor's share of a finite gradient can be infinite.
"""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gradscope.backend import Array, Shape, linalg_checked, module_of
from gradscope.ops.matrices import conj
from gradscope.ops.operands import is_tensor
from gradscope.ops.registry import Params, define
from gradscope.ops.sources import cast

# A result is of the bundle's dtype, or real even if that is complex, or a count that carries no gradient.
Kind = Literal["same", "real", "count"]
_COUNT = np.dtype(np.int32)


class Rates(NamedTuple):
    """How fast the results' gradients change as the eigenvalues or singular values move, with the vectors held."""

    # Value k moves at speed k.
    apart: list[Array]
    # All move at speed 1.
    together: list[Array]


# Finds the rates at the cost of a few more passes, or gives None where the engine cannot.
FindRates: TypeAlias = Callable[[], Rates | None]


def _part(bundle: Array, start: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
    part = bundle[..., start : start + math.prod(shape)].reshape(bundle.shape[:-1] + shape)
    if part.dtype != dtype:
        part = cast(part if dtype.kind == "c" else part.real, dtype)
    # NumPy's results are contiguous, which decides whether a later reshape is a view.
    return (part if part.flags.c_contiguous else part.copy()) if part.ndim else part[()]


def _part_rule(g: Array, out: Array, bundle: Array, start: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
    # Negative zeros mark what the loss has not used. They survive only sums with each other, and `+ 0` clears any in g.
    batch, size, xp = bundle.shape[:-1], math.prod(shape), module_of(bundle)
    if not is_tensor(g):
        share = xp.full(bundle.shape, -0.0, bundle.dtype)
        share[..., start : start + size] = g.reshape((*batch, size)) + 0
        return share
    before, after = (xp.full((*batch, n), -0.0, bundle.dtype) for n in (start, bundle.shape[-1] - start - size))
    return np.concatenate([before, g.reshape((*batch, size)) + 0, after], -1)


def _is_unused(g: Array) -> bool:
    return not np.count_nonzero(g) and bool(np.count_nonzero(np.signbit(g.real)) == g.size)


class Bundle:
    """A function of a stack of matrices, and perhaps more inputs, that returns a tuple of arrays.

    `shapes(size, *inputs, **params)` gives each result's shape without the batch axes; `size` is their total size.
    `rule(grads, results, *inputs, **params)` gives a gradient per input, and gets None for a result that the loss has
    not used. Unlike other rules it takes and gives true gradients, not their conjugates, as the literature does.
    If a result is named as `spectrum`, the rule also gets `find_rates`, to take its limits at repeated values.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Sequence[Array]],
        kinds: dict[str, Kind],
        shapes: Callable[..., Sequence[Shape]],
        rule: Callable[..., Sequence[Array | None]],
        spectrum: str | None = None,
    ) -> None:
        self._function, self._shapes, self._rule = linalg_checked(function), shapes, rule
        self._op = define(name, self._forward, joint=self._backward, curved=spectrum is not None)
        self._kinds = list(kinds.values())
        self._spectrum = None if spectrum is None else list(kinds).index(spectrum)
        self._parts = [
            define(f"{name}.{field}", _part, *(() if kind == "count" else (_part_rule,)))
            for field, kind in kinds.items()
        ]
        self._result: Any = collections.namedtuple(f"{name.title()}Result", kinds)  # type: ignore[misc]

    def __call__(self, *inputs: Array, **params: Any) -> Any:
        bundle = self._op(*inputs, **params)
        return self._result(*self._split(bundle, self._places(bundle, inputs, params)))

    def _forward(self, *inputs: Array, **params: Any) -> Array:
        batch, xp = inputs[0].shape[:-2], module_of(inputs[0])
        results = [xp.asarray(x) for x in self._function(*inputs, **params)]
        dtype = functools.reduce(np.promote_types, [x.dtype for x in results if x.dtype.kind in "fc"])
        rows = [x.reshape((*batch, math.prod(x.shape[len(batch) :]))) for x in results]
        return np.concatenate(rows, -1, dtype=dtype)

    def _places(self, bundle: Array, inputs: Sequence[Array], params: Params) -> list[Params]:
        """Where each result lies in the bundle, and its dtype."""
        dtypes = {"same": bundle.dtype, "real": np.finfo(bundle.dtype).dtype, "count": _COUNT}
        places, start = [], 0
        for kind, shape in zip(self._kinds, self._shapes(bundle.shape[-1], *inputs, **params), strict=True):
            places.append({"start": start, "shape": shape, "dtype": dtypes[kind]})
            start += math.prod(shape)
        return places

    def _split(self, bundle: Array, places: Sequence[Params]) -> list[Array]:
        return [op(bundle, **place) for op, place in zip(self._parts, places, strict=True)]

    def _rates(self, curvature: Any, out: Array, places: Sequence[Params], spectrum: Params) -> Rates | None:
        start, (count,), xp = spectrum["start"], spectrum["shape"], module_of(out)
        found = []
        for speeds in (xp.arange(count), 1):
            direction = xp.zeros(out.shape, out.dtype)
            direction[..., start : start + count] = speeds
            if curvature is None or (change := curvature(direction)) is None:
                return None
            found.append(self._split(conj(change), places))
        return Rates(*found)

    def _backward(
        self, g: Array, out: Array, *inputs: Array, needs: Sequence[bool], curvature: Any = None, **params: Any
    ) -> list[Any]:
        places = self._places(out, inputs, params)
        grads = [None if part.dtype == _COUNT or _is_unused(part) else conj(part) for part in self._split(g, places)]
        if all(grad is None for grad in grads):
            return [module_of(x).zeros(x.shape, x.dtype) for x in inputs]
        if self._spectrum is not None:
            spectrum = places[self._spectrum]
            params["find_rates"] = functools.cache(lambda: self._rates(curvature, out, places, spectrum))
        shares = self._rule(grads, self._split(out, places), *inputs, **params)
        return [None if share is None else conj(share) for share in shares]
