"""An array that is written in place while its earlier states stay recoverable."""

from typing import NamedTuple

import numpy as np

from gradscope.backend import Array, copy_of, module_of
from gradscope.ops.regions import Region


class Undo:
    """What one write replaced. Entries point forward only, so those that no snapshot can reach are freed."""

    __slots__ = ("following", "region", "replaced")
    region: Region
    replaced: Array

    def __init__(self) -> None:
        self.following: Undo | None = None


class Buffer:
    __slots__ = ("_next_undo", "array", "frozen")

    def __init__(self, array: Array) -> None:
        self.array = array
        # The array has been handed out whole, so a further write needs a new buffer.
        self.frozen = False
        self._next_undo: Undo | None = None

    @classmethod
    def like(cls, array: Array, contents: Array | None) -> "Buffer":
        """`contents` or zeros, in the memory order of `array`, so that the same reshapes of both are views."""
        if contents is None:
            # Unlike zeros_like, this touches no page until it is written.
            return cls(
                module_of(array).zeros(array.shape, array.dtype) if array.flags.c_contiguous else np.zeros_like(array)
            )
        buffer = cls(np.empty_like(array))
        buffer.array[...] = contents
        return buffer

    def snapshot(self) -> "Snapshot":
        if self._next_undo is None:
            self._next_undo = Undo()
        return Snapshot(self, self._next_undo)

    def write(self, region: Region, value: Array, *, add: bool) -> None:
        undo = self._next_undo
        replaced = None if undo is None else region.copy(self.array)
        (region.add if add else region.set)(self.array, value)
        if undo is not None:
            undo.region, undo.replaced = region, replaced
            undo.following = self._next_undo = Undo()


class Snapshot(NamedTuple):
    """A buffer's contents at one moment."""

    buffer: Buffer
    undo: Undo

    @property
    def is_current(self) -> bool:
        return self.undo.following is None

    def whole(self) -> Array:
        """The contents, in an array that will never change."""
        if self.is_current:
            self.buffer.frozen = True
            return self.buffer.array
        later, undo = [], self.undo
        while undo.following is not None:
            later.append(undo)
            undo = undo.following
        array = copy_of(self.buffer.array)
        for undo in reversed(later):
            undo.region.set(array, undo.replaced)
        return array
