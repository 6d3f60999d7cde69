"""Leaves: where gradients collect, and how their values are updated without touching what was recorded."""

import sys

from gradscope.autograd.handle import Handle
from gradscope.autograd.node import NO_PARAMS, Node
from gradscope.autograd.record import source_node
from gradscope.backend import Array, copy_of, same_bits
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


class Exposed:
    """The writable array that `.data` handed out. Nodes never hold it while the user might."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def references(self) -> int:
        return sys.getrefcount(self.array)

    def sync(self, handle: Handle) -> Node:
        # Once the user has let go of the array and its views, it can become the value and the watch can end.
        held = self.references() > _OWN_REFERENCES
        if not same_bits(self.array, handle._node.stored):
            renew_leaf(handle, copy_of(self.array) if held else self.array)
        if not held:
            _link(handle, None)
        return handle._node


_OWN_REFERENCES = Exposed(object()).references()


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
