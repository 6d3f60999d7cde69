"""Nodes: the record of each op, as plain data. A node's value never changes."""

import itertools
from typing import Any, TypeAlias

import numpy as np

from gradscope.autograd.buffer import Snapshot
from gradscope.autograd.callstack import Call
from gradscope.backend import Array, Shape
from gradscope.ops.registry import Op, Params

NO_PARAMS: Params = {}
next_serial = itertools.count().__next__


class Literal:
    """A Python scalar among an op's inputs. It stays a scalar, so that float32 stays float32."""

    __slots__ = ("value",)
    needs_grad = False

    def __init__(self, value: Array) -> None:
        self.value = value


class Node:
    __slots__ = (
        "call", "code", "inputs", "label", "lasti", "needs_grad", "op", "params", "passed", "serial", "tensor_id",
        "value",
    )  # fmt: skip

    def __init__(
        self,
        op: Op,
        inputs: "Inputs",
        params: Params,
        value: Array,
        needs_grad: bool,
        code: Any = None,
        lasti: int = 0,
        call: Call | None = None,
    ) -> None:
        self.op = op
        # None once released. Empty where no gradient flows; a trace keeps its own copy of the edges.
        self.inputs: Inputs | None = inputs
        self.params = params
        self.value = value
        self.needs_grad = needs_grad
        # Every node's serial is greater than its inputs'.
        self.serial = self.tensor_id = next_serial()
        # The user's code object and instruction, resolved to a source position on demand.
        self.code = code
        self.lasti = lasti
        self.call = call
        # A name given by the user, or "" for an inner step of a library call, which takes no name from the source.
        self.label: str | None = None
        # The number of the last `.backward()` that reached this node, or 0.
        self.passed = 0

    @property
    def stored(self) -> Array:
        """An array of the right shape, dtype, layout and device, at no cost. Its contents may be newer."""
        return self.value

    @property
    def shape(self) -> Shape:
        shape: Shape = self.stored.shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.stored.dtype
        return dtype

    def __repr__(self) -> str:
        return f"<{self.op.name} node {self.shape} {self.dtype}>"


class WrittenNode(Node):
    """The result of a write. Its whole value is rebuilt on demand, so that the write costs only its region."""

    __slots__ = ("snapshot",)

    @property
    def value(self) -> Array:
        return self.snapshot.whole()

    @value.setter
    def value(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    @property
    def stored(self) -> Array:
        return self.snapshot.buffer.array


Inputs: TypeAlias = tuple[Node | Literal, ...]


class CachedInputs(tuple[Node | Literal, ...]):
    """Inputs with what the op's forward saved for its rule, so that both are released together."""

    cache: Any
