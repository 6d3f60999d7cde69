"""`Tensor.flat`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope.errors import IndexRangeError
from gradscope.ops.operands import on_host


class Flat(Iterator[Any]):
    """A tensor's elements in C order, to iterate over, read and write at the cost of those chosen."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self.index = 0

    def _positions(self, key: Any) -> NDArray[Any]:
        if isinstance(key, tuple) and len(key) == 1:
            key = key[0]
        if key is ... or isinstance(key, slice):
            return np.arange(*(slice(None) if key is ... else key).indices(len(self)))
        chosen = on_host(key)
        if isinstance(key, tuple) or (chosen.dtype == bool and chosen.shape != (len(self),)):
            raise IndexRangeError(f".flat takes one index, or a mask of shape ({len(self)},).")
        return np.flatnonzero(chosen) if chosen.dtype == bool else chosen

    def __getitem__(self, key: Any) -> Any:
        return np.take(self.base, self._positions(key))

    def __setitem__(self, key: Any, values: Any) -> None:
        np.put(self.base, self._positions(key), values.copy() if isinstance(values, Flat) else values)

    def __len__(self) -> int:
        return int(self.base.size)

    def __next__(self) -> Any:
        if self.index == len(self):
            raise StopIteration
        self.index += 1
        return self.base[np.unravel_index(self.index - 1, self.base.shape)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.base, dtype).ravel()

    def copy(self) -> Any:
        return self.base.flatten()
