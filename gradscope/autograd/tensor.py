"""Tensor: an array that remembers how it was computed."""

import operator
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gradscope.autograd.array_api import ArrayLike
from gradscope.autograd.backward import backward
from gradscope.autograd.callers import called_by_assignment, is_formatting, is_sparse_product
from gradscope.autograd.conversion import plain_values, refuse_cut, take_value
from gradscope.autograd.handing_out import hand_out, is_whole_of
from gradscope.autograd.handle import Handle, node_of
from gradscope.autograd.leaves import Exposed, Owner, expose, new_leaf, owner_of, renew_leaf
from gradscope.autograd.mode import MODE, no_grad
from gradscope.autograd.record import apply, numeric_array
from gradscope.autograd.views import View, base_of
from gradscope.backend import Array, copy_of, device_of, read_only, resolve_device, to_device, to_host
from gradscope.errors import (
    ArgumentError,
    ArgumentTypeError,
    AutogradError,
    GraphCutError,
    UnsupportedAttributeError,
    UnsupportedError,
)
from gradscope.ops.operands import has_tensor
from gradscope.ops.sources import DETACH, LEAF, TO_DEVICE

_TORCH_HABITS = {
    "unsqueeze": "np.expand_dims(t, axis)",
    "permute": "t.transpose(axes)",
    "clone": "t.copy()",
    "contiguous": "t.copy()",
    "dim": "t.ndim",
    "numel": "t.size",
    "float": "t.astype(np.float32)",
    "double": "t.astype(np.float64)",
    "cuda": 't.to("gpu")',
    "cpu": 't.to("cpu")',
    "clamp": "np.clip(t, low, high)",
    "norm": "np.linalg.norm(t)",
    "pow": "t ** exponent",
    "t": "t.T",
    "requires_grad_": "t.requires_grad = True",
    "retain_grad": "gs.trace() and its .gradient(t)",
    "register_hook": "gs.watch(t, name, hook=function)",
    "grad_fn": "gs.trace() and its .node(t)",
    **{name: f"gs.nn.{name}(t)" for name in ("relu", "sigmoid", "softmax")},
    **{name: f"np.{name}(t)" for name in ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos")},
}


def _needs_gradient(x: Any) -> bool:
    return x.requires_grad if isinstance(x, Tensor) else isinstance(x, list | tuple) and any(map(_needs_gradient, x))


def _refuse_integers(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "fc":
        raise ArgumentTypeError(f"Values of {dtype} have no gradient. Use floats, or pass dtype=float.")


class Tensor(ArrayLike):
    """An array that NumPy's functions differentiate. Make one with `gs.tensor`."""

    __slots__ = ()

    def __init__(
        self,
        data: Any,
        *,
        requires_grad: bool = False,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        device: str | None = None,
    ) -> None:
        if has_tensor(data):
            if MODE.get().grad_enabled and _needs_gradient(data):
                raise GraphCutError(
                    "gs.tensor copies values, which would lose the gradient of the tensors in this data. "
                    "Use np.stack([a, b]) or t.copy() to keep it, or t.detach() to drop it."
                )
            data = plain_values(data, "gs.tensor")
        array = to_device(numeric_array(data), resolve_device(device))
        array = copy_of(array) if dtype is None else numeric_array(array.astype(dtype))
        if requires_grad:
            _refuse_integers(array.dtype)
        self._node, self._link = new_leaf(array, bool(requires_grad)), None
        self.name = name

    @property
    def id(self) -> int:
        """A serial number that stays the same through writes."""
        return self._node.tensor_id

    @property
    def name(self) -> str | None:
        return self._node.label or None

    @name.setter
    def name(self, name: str | None) -> None:
        if name is not None and not isinstance(name, str):
            raise ArgumentTypeError(f"A tensor's name must be a string, not {type(name).__name__}.")
        self._node.label = name

    @property
    def device(self) -> str:
        return device_of(self._node.stored)

    @property
    def requires_grad(self) -> bool:
        root, view = base_of(self)
        return root._node.needs_grad and (view is None or view.tracked)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise AutogradError("Only a leaf can stop needing a gradient. Use t.detach() on a computed tensor.")
        _refuse_integers(self.dtype)
        value = node_of(self).value
        if type(self._link) is View:
            self._link, value = None, copy_of(value)
        owner = owner_of(self._node) or Owner()
        renew_leaf(self, value)
        self._node.needs_grad, self._node.params, owner.serial = bool(wanted), {"owner": owner}, self._node.serial

    @property
    def is_leaf(self) -> bool:
        return not self.requires_grad or self._node.op is LEAF

    def _owner(self) -> Owner | None:
        if (self._link is not None or self._node.op is not LEAF) and not self.is_leaf:
            raise UnsupportedAttributeError(
                "Only leaf tensors keep a .grad, and this one was computed. For its gradient, run the code inside "
                "`with gs.trace() as t:` and ask for t.gradient(tensor). If it is meant to be a parameter, keep it a "
                "leaf: scale its values before gs.tensor, and update it with w.data -= step, not w = w - step."
            )
        return owner_of(self._node)

    @property
    def grad(self) -> Array | None:
        """The sum of the gradients from all backward passes since `zero_grad()`, as a plain array."""
        owner = self._owner()
        return hand_out(owner.grad) if owner else None

    @grad.setter
    def grad(self, grad: Any) -> None:
        owner = self._owner()
        if grad is not None:
            if owner is None:
                raise AutogradError("This tensor needs no gradient. Create it with requires_grad=True.")
            if not is_whole_of(grad, owner.grad):
                grad = to_device(numeric_array(plain_values(grad, ".grad")), self.device).astype(self.dtype)
            if grad.shape != self.shape:
                raise ArgumentError(f"A gradient of shape {grad.shape} does not fit a tensor of shape {self.shape}.")
        if owner:
            owner.grad = owner.grad if is_whole_of(grad, owner.grad) else grad

    def zero_grad(self) -> None:
        """Set `.grad` to None."""
        if owner := self._owner():
            owner.grad = None

    def backward(self, grad: Any = None, **habits: Any) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf that it depends on."""
        if "create_graph" in habits:
            raise UnsupportedError("backward() has no create_graph=. For higher orders use gs.grad, which nests.")
        if "retain_graph" in habits:
            raise UnsupportedError("Leave out retain_graph=: a graph stays usable until a pass that does not reach it.")
        if habits:
            raise UnsupportedError(f"backward() has no {next(iter(habits))}=. Its one argument is the upstream grad=.")
        backward(self, grad)

    @property
    def data(self) -> Array:
        """The value as a plain array. Writing to it updates a leaf, and never changes what was recorded."""
        if type(self._link) is View or not self.is_leaf:
            return hand_out(read_only(take_value(self, ".data")))
        if MODE.get().tapes:
            take_value(self, ".data")
        return hand_out(expose(self))

    @data.setter
    def data(self, value: Any) -> None:
        if isinstance(self._link, Exposed) and is_whole_of(value, self._link.array):
            self._link.is_written = self.device == "gpu"
            return
        if np.shape(value) != self.shape:
            raise ArgumentError(f"Data of shape {np.shape(value)} does not fit a tensor of shape {self.shape}.")
        with no_grad():
            self[...] = value

    def detach(self) -> "Tensor":
        """An independent tensor with the same value and no gradient."""
        result: Tensor = apply(DETACH, (self,))
        return result

    def to(self, device: str) -> "Tensor":
        """This tensor on `device`. Gradients flow back across the move."""
        device = resolve_device(device)
        result: Tensor = self if device == self.device else apply(TO_DEVICE, (self,), {"device": device})
        return result

    def numpy(self) -> NDArray[Any]:
        """A copy of the value as a NumPy array."""
        return np.array(to_host(take_value(self, ".numpy()")))

    def item(self, *index: Any) -> Any:
        # Only the element is read, so that between writes this does not cost the whole array.
        if index:
            position = index[0] if len(index) == 1 else index
            return (self if isinstance(position, tuple) else self.flat)[position].item()
        if self.size != 1:
            raise ArgumentError(f"item() needs one element, and this tensor has shape {self.shape}. Use .numpy().")
        return take_value(self, ".item()").item()

    def tolist(self) -> Any:
        return take_value(self, ".tolist()").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if is_sparse_product(sys._getframe(1)):
            # SciPy leaves the product to `__rmatmul__` of what it cannot convert to numbers.
            return np.empty((), object)
        refuse_cut(self, "array")
        value = to_host(take_value(self, "np.asarray"))
        return read_only(value) if copy is False else np.array(value, dtype)

    def __float__(self) -> float:
        if is_formatting(sys._getframe(1)):
            return float(node_of(self).value.item())
        refuse_cut(self, "number")
        return float(self.item())

    def __complex__(self) -> complex:
        refuse_cut(self, "number")
        return complex(self.item())

    def __int__(self) -> int:
        # int() is a step function, with no gradient to lose, but NumPy also calls it to fill an integer buffer.
        if called_by_assignment():
            refuse_cut(self, "buffer")
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(to_host(node_of(self).value))

    def __bool__(self) -> bool:
        return bool(node_of(self).value)

    def __format__(self, spec: str) -> str:
        return format(to_host(node_of(self).value), spec) if spec or not self.shape else str(self)

    def __repr__(self) -> str:
        details = [np.array2string(to_host(node_of(self).value), separator=", ", prefix="tensor(")]
        if self.dtype not in (np.float64, np.int64, np.bool):
            details.append(f"dtype={self.dtype}")
        if self.device != "cpu":
            details.append(f"device={self.device!r}")
        if self.requires_grad:
            details.append("requires_grad=True" if self.is_leaf else f"op={self._node.op.name}")
        if self.name:
            details.append(f"name={self.name!r}")
        return f"tensor({', '.join(details)})"


def _habit(name: str, replacement: str) -> property:
    def refuse(self: Tensor) -> NoReturn:
        raise UnsupportedAttributeError(f"Tensors follow NumPy, and have no .{name}. Use {replacement}.")

    return property(refuse)


# Properties, not __getattr__, which would slow every attribute of every tensor.
for _name, _replacement in _TORCH_HABITS.items():
    setattr(Tensor, _name, _habit(_name, _replacement))
Handle.concrete = Tensor


def tensor(
    data: Any,
    *,
    requires_grad: bool = False,
    name: str | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """A tensor that holds a copy of `data`.

    >>> import gradscope as gs, numpy as np
    >>> x = gs.tensor([1.0, 2.0], requires_grad=True)
    >>> np.sum(x * x).backward()
    >>> x.grad
    array([2., 4.])
    """
    return Tensor(data, requires_grad=requires_grad, name=name, dtype=dtype, device=device)


def to_numpy(x: Any) -> Any:
    """A tensor, a CuPy array or anything array-like, as a NumPy array. A dict of them gives a dict of arrays."""
    if isinstance(x, Mapping):
        return {key: None if value is None else to_numpy(value) for key, value in x.items()}
    return x.numpy() if isinstance(x, Tensor) else to_host(plain_values(x, "gs.to_numpy"))
