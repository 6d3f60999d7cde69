"""The mutable handle on immutable nodes that a Tensor is built on."""

from typing import Any, ClassVar, Protocol

from gradscope.autograd.node import Node


class Link(Protocol):
    """Ties a handle to memory that can change behind it: a view's base, or an array from `.data`."""

    def sync(self, handle: "Handle") -> Node:
        """Bring the handle up to date and return its node."""


class Handle:
    __slots__ = ("__weakref__", "_link", "_node")
    _node: Node
    _link: Link | None
    # Tensor, which is built on the modules that make its instances.
    concrete: ClassVar[type["Handle"]]


def wrap(node: Node) -> Any:
    """A new Tensor on `node`."""
    handle = object.__new__(Handle.concrete)
    handle._node = node
    handle._link = None
    return handle


def node_of(handle: Handle) -> Node:
    """The node that holds a tensor's present value."""
    return handle._node if handle._link is None else handle._link.sync(handle)
