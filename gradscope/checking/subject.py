"""The thing under test, be it a function or one op: a way to evaluate it, and a way to get its claimed gradients."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradscope.backend import Array, to_host

Values: TypeAlias = Sequence[NDArray[Any]]
# From the output's gradient to each value's, or None for a value that gets none.
Pullback: TypeAlias = Callable[[NDArray[Any]], Sequence[NDArray[Any] | None]]


class Subject(Protocol):
    """It takes and gives host arrays, and changes none of them. An output may be a view of a value."""

    def evaluate(self, values: Values) -> NDArray[Any]: ...

    def linearize(self, values: Values) -> tuple[NDArray[Any], Pullback]: ...


class Packed:
    """A subject with its `members` in one vector, so that thousands of them cost no more than one."""

    def __init__(self, subject: Subject, values: Values, members: Sequence[int]) -> None:
        self._subject, self._values, self._members = subject, values, members
        self._ends = np.cumsum([values[i].size for i in members]).tolist()
        self.vector = joined([values[i] for i in members])

    def _split(self, vector: NDArray[Any]) -> Values:
        values = list(self._values)
        for i, end in zip(self._members, self._ends, strict=True):
            x = values[i]
            values[i] = (vector if x.dtype.kind == "c" else vector.real)[end - x.size : end].reshape(x.shape)
        return values

    def locate(self, index: int) -> tuple[int, tuple[int, ...]]:
        """The value that holds an element of the vector, and the element's index in it."""
        which = int(np.searchsorted(self._ends, index, side="right"))
        x = self._values[self._members[which]]
        return self._members[which], unraveled(index - self._ends[which] + x.size, x.shape)

    def evaluate(self, values: Values) -> NDArray[Any]:
        return self._subject.evaluate(self._split(values[0]))

    def linearize(self, values: Values) -> tuple[NDArray[Any], Pullback]:
        out, pull = self._subject.linearize(self._split(values[0]))

        def packed_pull(upstream: NDArray[Any]) -> list[NDArray[Any]]:
            gradients = filled(pull(upstream), self._values)
            return [joined([gradients[i] for i in self._members])]

        return out, packed_pull


def attempt(subject: Subject, values: Values) -> NDArray[Any] | None:
    """The output at values that the check made up, or None: raising is one way to mark the edge of a domain."""
    try:
        return subject.evaluate(values)
    except Exception:
        return None


def joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.reshape(x, -1) for x in arrays])


def filled(gradients: Sequence[NDArray[Any] | None], values: Values) -> list[NDArray[Any]]:
    """The gradients, with zeros for those that are missing."""
    return [np.zeros_like(x) if g is None else g for g, x in zip(gradients, values, strict=True)]


def unraveled(index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(index, shape)))


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def working_value(x: Array, double_precision: bool) -> NDArray[Any]:
    """`x` on the host, in the precision that it is checked in. Not always a copy."""
    array: NDArray[Any] = to_host(x)
    return array.astype(widened(array.dtype), copy=False) if double_precision else array


def pulled_back(pull: Pullback, weights: NDArray[Any]) -> Sequence[NDArray[Any] | None]:
    """The gradients under `weights`. A rule never sees a lone 1, which would hide that it ignores its upstream."""
    if weights.size != 1:
        return pull(weights)
    return [None if g is None else g * -2 for g in pull(weights * -0.5)]
