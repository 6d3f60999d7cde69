"""Leaves: where gradients collect, and how their values are updated without touching what was recorded."""

import sys

from gradscope.autograd.handle import Handle
from gradscope.autograd.node import NO_PARAMS, Node
from gradscope.autograd.record import source_node
from gradscope.backend import Array, copy_of, module_of, same_bits
from gradscope.ops.sources import LEAF


class Owner:
    """What all versions of one leaf tensor share. It does not refer to the tensor, so the two make no cycle."""

    __slots__ = ("exposed", "grad", "serial")

    def __init__(self) -> None:
        self.grad: Array | None = None
        # The serial of the node that holds the present value.
        self.serial = -1
        self.exposed: Exposed | None = None

    def changed_since(self, node: Node) -> bool:
        if self.serial != node.serial:
            return True
        return self.exposed is not None and not same_bits(self.exposed.array, node.value)


def owner_of(node: Node) -> Owner | None:
    """The owner of a leaf that needs a gradient, or once did."""
    owner: Owner | None = node.params.get("owner") if node.op is LEAF else None
    return owner


def new_leaf(value: Array, needs_grad: bool) -> Node:
    if not needs_grad:
        return source_node(LEAF, value)
    owner = Owner()
    node = source_node(LEAF, value, True, {"owner": owner})
    owner.serial = node.serial
    return node


def renew_leaf(handle: Handle, value: Array, kind: type[Node] = Node) -> None:
    """Point `handle` at a new version of itself, with no history."""
    old, owner = handle._node, owner_of(handle._node)
    node = handle._node = kind(LEAF, (), old.params if owner else NO_PARAMS, value, old.needs_grad, old.code, old.lasti)
    node.tensor_id, node.label = old.tensor_id, old.label
    if owner:
        owner.serial = node.serial


class Held:
    """An array, which can be kept without a copy if its reference count shows that nothing else holds it."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def references(self) -> int:
        return sys.getrefcount(self.array)

    @property
    def is_shared(self) -> bool:
        return self.references() > _OWN_REFERENCES

    def private(self) -> Array:
        """The array in C order, in writable memory of its own."""
        if self.is_shared or self.array.base is not None or not self.array.ndim or not self.array.flags.c_contiguous:
            return module_of(self.array).array(self.array, order="C")
        return self.array


_OWN_REFERENCES = Held(object()).references()


class Exposed(Held):
    """The writable array that `.data` handed out. Nodes never hold it while the user might."""

    __slots__ = ("is_written",)

    def __init__(self, array: Array) -> None:
        super().__init__(array)
        # Known to have been written since the last `sync`, which then need not wait for a GPU to compare.
        self.is_written = False

    def sync(self, handle: Handle) -> Node:
        # Once the user has let go of the array and its views, it can become the value and the watch can end.
        held = self.is_shared
        if self.is_written or not same_bits(self.array, handle._node.stored):
            self.is_written = False
            renew_leaf(handle, copy_of(self.array) if held else self.array)
        if not held:
            _link(handle, None)
        return handle._node


def _link(handle: Handle, exposed: Exposed | None) -> None:
    handle._link = exposed
    if owner := owner_of(handle._node):
        owner.exposed = exposed


def expose(handle: Handle) -> Array:
    """A writable array that is the value of a leaf that is not a view."""
    if isinstance(handle._link, Exposed):
        return handle._link.array
    exposed = Exposed(copy_of(handle._node.stored))
    _link(handle, exposed)
    return exposed.array
