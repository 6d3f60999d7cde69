"""`copy.copy`, `copy.deepcopy` and `pickle`.

A leaf's copy is a new leaf, with its class, name and `.grad`: a copied model trains on its own. A computed tensor's
copy stays in the graph.
"""

import copy
from typing import Any

from gradscope.autograd.conversion import is_spent, take_value
from gradscope.autograd.handle import Handle, node_of
from gradscope.autograd.leaves import new_leaf, owner_of
from gradscope.autograd.mode import MODE
from gradscope.backend import Array, copy_of, device_of, resolve_device, to_device, to_host
from gradscope.errors import GraphCutError
from gradscope.ops.sources import COPY, LEAF


def rebuild(
    kind: type[Handle], value: Array, device: str, needs_grad: bool, name: str | None, grad: Array | None
) -> Handle:
    """A new leaf. One that was pickled on a GPU lands on the CPU where there is none."""
    device = resolve_device("auto" if device == "gpu" else device)
    handle = object.__new__(kind)
    handle._node, handle._link = new_leaf(copy_of(to_device(value, device)), needs_grad), None
    handle._node.label = name
    if grad is not None and (owner := owner_of(handle._node)):
        owner.grad = copy_of(to_device(grad, device))
    return handle


def _is_computed(handle: Handle) -> bool:
    node = node_of(handle)
    return node.needs_grad and node.op is not LEAF


def _as_leaf(handle: Handle, how: str) -> tuple[Any, ...]:
    """The arguments of `rebuild`."""
    value, node = take_value(handle, how), handle._node
    owner, needs_grad = owner_of(node), node.needs_grad and node.op is LEAF
    return type(handle), value, device_of(value), needs_grad, node.label or None, owner and owner.grad


class Copyable(Handle):
    __slots__ = ()

    def __copy__(self) -> Any:
        if _is_computed(self):
            twin = COPY(self, order="K")
            twin._node.label = self._node.label or None
        else:
            twin = rebuild(*_as_leaf(self, "copy"))
            if hasattr(self, "__dict__"):
                vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = self.__copy__()
        if hasattr(twin, "__dict__"):
            vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        if _is_computed(self) and MODE.get().grad_enabled and not is_spent(self._node):
            raise GraphCutError(
                "This tensor was computed from ones that need a gradient, and a pickle cannot hold that graph. "
                "Pickle t.detach() for the value alone, or save a whole trace with gs.save."
            )
        kind, value, *settings, grad = _as_leaf(self, "pickle")
        arguments = kind, to_host(value), *settings, None if grad is None else to_host(grad)
        return rebuild, arguments, getattr(self, "__dict__", None)
