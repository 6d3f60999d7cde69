"""Parameters, and the one way in which optimizers, state dicts and initialisers give a tensor a new value."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gradscope.autograd.handle import Handle, node_of
from gradscope.autograd.leaves import owner_of, renew_leaf
from gradscope.autograd.mode import untraced
from gradscope.autograd.tensor import Tensor
from gradscope.backend import Array, module_for
from gradscope.errors import ArgumentTypeError


class Parameter(Tensor):
    """A tensor that needs a gradient, and that a module lists in `parameters()`. It holds a copy of `data`."""

    __slots__ = ()

    def __init__(
        self,
        data: Any,
        requires_grad: bool = True,
        *,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
    ) -> None:
        if isinstance(data, Tensor):
            data, device = node_of(data).value, device or data.device
        super().__init__(data, requires_grad=requires_grad, name=name, dtype=dtype, device=device)


def is_parameter(x: object) -> bool:
    """Whether `x` is a Parameter, or another leaf that needs a gradient or was frozen since."""
    return isinstance(x, Parameter) or (isinstance(x, Handle) and owner_of(x._node) is not None)


def new_parameter(values: Array, device: str | None, dtype: DTypeLike | None) -> Parameter:
    """A layer's parameter: float32 unless told, so that float32 inputs stay float32 and float64 inputs float64."""
    return Parameter(values, dtype=np.float32 if dtype is None else dtype, device=device)


def assign(tensor: Tensor, values: Array) -> None:
    """`tensor[...] = values` under no_grad, for an array of the same shape that the caller gives up."""
    if not isinstance(tensor, Tensor) or not tensor.is_leaf:
        raise ArgumentTypeError("Only a leaf tensor, such as a layer's .weight, can be given new values in place.")
    values = module_for(tensor.device).asarray(values, tensor.dtype)
    if tensor._link is None:
        renew_leaf(tensor, values)
    else:
        # A view's base, or an array that `.data` handed out, has to follow.
        with untraced(grad_enabled=False):
            tensor[...] = values


def convert(tensor: Tensor, device: str, dtype: DTypeLike | None) -> None:
    """Move a leaf and its gradient to a device and dtype. It stays the same tensor, so optimizers keep hold of it."""
    moved, grad = Parameter(tensor, False, dtype=dtype, device=device), tensor.grad
    if owner := owner_of(tensor._node):
        owner.exposed = None
    tensor._link = None
    renew_leaf(tensor, moved._node.value)
    tensor.grad = None
    tensor.grad = None if grad is None else Tensor(grad, device=device)
