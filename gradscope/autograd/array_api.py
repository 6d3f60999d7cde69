"""ndarray's properties and methods, for tensors."""

import math
import opcode
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from gradscope.autograd.callers import is_shuffling
from gradscope.autograd.conversion import take_value
from gradscope.autograd.copying import Copyable
from gradscope.autograd.dispatch import call_function, call_ufunc
from gradscope.autograd.flat import Flat
from gradscope.autograd.mutation import set_shape, write
from gradscope.autograd.operators import Method, Operators
from gradscope.autograd.record import apply
from gradscope.autograd.views import View, apply_view, as_laid_out, base_of, read_region, region_for
from gradscope.backend import Shape, to_host
from gradscope.errors import ArgumentError, ArgumentTypeError, UnsupportedAttributeError, UnsupportedError
from gradscope.ops.complex_parts import IMAG, REAL, with_part
from gradscope.ops.operands import as_array, cast_by_rule, own_order
from gradscope.ops.registry import UFUNCS, Op, Params
from gradscope.ops.shapes import FLATTEN, TRANSPOSE, flattened

# Python 3.12 folded LOAD_METHOD into LOAD_ATTR, as the low bit of its argument.
_LOAD_METHOD, _METHOD_BIT = (
    (opcode.opmap["LOAD_ATTR"], 1) if sys.version_info >= (3, 12) else (opcode.opmap["LOAD_METHOD"], 0)
)


def _is_loading_method(frame: FrameType) -> bool:
    code, at = frame.f_code.co_code, frame.f_lasti
    return code[at] == _LOAD_METHOD and code[at + 1] & _METHOD_BIT == _METHOD_BIT


def _method(function: Any) -> Method:
    return lambda self, *args, **kwargs: call_function(function, (self, *args), kwargs, self)


def _in_place(function: Any) -> Method:
    return lambda self, *args, **kwargs: write(self, ..., call_function(function, (self, *args), kwargs, self))


def _export(name: str) -> Method:
    return lambda self, *args, **kwargs: getattr(to_host(take_value(self, f".{name}()")), name)(*args, **kwargs)


def _to_integer(rounding: Method) -> Method:
    """Steps have no gradient to lose, so these work where float() is refused."""
    return lambda self: rounding(take_value(self, rounding.__name__).item())


def _raw_memory(name: str) -> property:
    def refuse(self: object) -> NoReturn:
        raise UnsupportedAttributeError(f"No gradient can follow .{name}, which works on raw memory. Use t.numpy().")

    return property(refuse)


def _spread(values: tuple[Any, ...]) -> Any:
    """The argument of a method that takes either `f(2, 3)` or `f((2, 3))`."""
    return values[0] if len(values) == 1 else values


class ArrayLike(Operators, Copyable):
    __slots__ = ()

    def __gradscope_apply__(self, op: Op, operands: tuple[Any, ...], params: Params) -> Any:
        return apply_view(op, operands, params) if op.view else apply(op, operands, params)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **kwargs: Any) -> Any:
        if not kwargs and method == "__call__" and ufunc in UFUNCS:
            return apply(UFUNCS[ufunc], operands)
        return call_ufunc(ufunc, method, operands, kwargs, self)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return call_function(function, args, kwargs, self)

    @property
    def shape(self) -> Shape:
        shape: Shape = self._node.stored.shape
        return shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        set_shape(self, shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._node.stored.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return int(self._node.stored.ndim)

    @property
    def size(self) -> int:
        # A callable subclass of int would be simpler, but NumPy would let it turn float32 into float64.
        if _is_loading_method(sys._getframe(1)):
            raise ArgumentTypeError("As in NumPy, t.size is a number. For PyTorch's t.size(i), use t.shape[i].")
        return int(self._node.stored.size)

    @property
    def real(self) -> Any:
        return np.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        self[...] = with_part(self, REAL, value) if self.dtype.kind == "c" else value

    @property
    def imag(self) -> Any:
        return np.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise ArgumentTypeError(f"A tensor of {self.dtype} has no imaginary part to set. Use .astype(complex).")
        self[...] = with_part(self, IMAG, value)

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        Flat(self)[:] = values

    @property
    def base(self) -> Any:
        root, view = base_of(self)
        return root if view else None

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    strides = property(lambda self: as_laid_out(self).strides)
    flags = property(lambda self: as_laid_out(self).view().flags)
    T = property(lambda self: apply_view(TRANSPOSE, (self,), {"axes": None}))
    mT = property(_method(np.matrix_transpose))

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("A 0-d tensor has no length and no rows. Use it as it is, or call .item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return read_region(self, region_for(index, self))

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(index) is int and type(getattr(value, "_link", None)) is View and is_shuffling(sys._getframe(1)):
            raise UnsupportedError(
                "Shuffling a tensor in place swaps views of its rows, which would repeat some and lose others. "
                "Use x = x[rng.permutation(len(x))]."
            )
        write(self, index, value)

    def __delitem__(self, index: Any) -> NoReturn:
        raise ArgumentError("A tensor's elements cannot be deleted in place. Use np.delete(t, index, axis).")

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None and not self.shape:
            return round(take_value(self, "round").item())
        return self.round(ndigits or 0)

    __floor__, __ceil__, __trunc__ = _to_integer(math.floor), _to_integer(math.ceil), _to_integer(math.trunc)
    all, any, nonzero = _method(np.all), _method(np.any), _method(np.nonzero)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    argpartition, searchsorted = _method(np.argpartition), _method(np.searchsorted)
    sum, prod, cumsum, cumprod = _method(np.sum), _method(np.prod), _method(np.cumsum), _method(np.cumprod)
    max, min, mean, std, var = _method(np.max), _method(np.min), _method(np.mean), _method(np.std), _method(np.var)
    round, dot, trace = _method(np.round), _method(np.dot), _method(np.trace)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    diagonal, take, choose = _method(np.diagonal), _method(np.take), _method(np.choose)
    sort, partition = _in_place(np.sort), _in_place(np.partition)
    tobytes, tofile, dump, dumps = map(_export, ("tobytes", "tofile", "dump", "dumps"))
    byteswap, ctypes, getfield, setfield, setflags = map(
        _raw_memory, ("byteswap", "ctypes", "getfield", "setfield", "setflags")
    )

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return call_function(
            np.reshape, (self, _spread(shape)) if shape or "shape" not in kwargs else (self,), kwargs, self
        )

    def transpose(self, *axes: Any, **kwargs: Any) -> Any:
        return call_function(np.transpose, (self, _spread(axes)) if axes else (self,), kwargs, self)

    def flatten(self, order: str | None = "C", *habits: int, **named_habits: int) -> Any:
        if habits or named_habits or isinstance(order, int):
            raise UnsupportedError("As in NumPy, flatten joins all axes. To keep the first, use t.reshape(len(t), -1).")
        return flattened(FLATTEN, self, order)

    def view(self, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            raise UnsupportedError("view() takes no arguments. Use t.reshape(shape), or t.astype(dtype).")
        return self[...]

    def resize(self, *shape: Any, refcheck: bool = True) -> NoReturn:
        raise UnsupportedError("A tensor cannot change its size in place. Use t.reshape(shape), np.resize or np.pad.")

    def repeat(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 2:
            raise UnsupportedError(f"As in NumPy, repeat takes a count and an axis. For copies use np.tile(t, {args}).")
        return call_function(np.repeat, (self, *args), kwargs, self)

    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        call_function(np.put, (self, indices, values, mode), {}, self)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return call_function(np.compress, (condition, self, *args), kwargs, self)

    def clip(self, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> Any:
        return call_function(np.clip, (self, min, max, *args), kwargs, self)

    def conjugate(self) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def fill(self, value: Any) -> None:
        if as_array(value).ndim:
            raise ArgumentError("fill takes a single number. To fill with an array, write t[...] = values.")
        write(self, ..., value)

    def copy(self, order: str = "C") -> Any:
        return call_function(np.copy, (self, own_order(self) if order == "A" else order), {}, self)

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        result = cast_by_rule(self, dtype, casting)
        if order == "K" and result is not self:
            return result
        return np.array(result, copy=(copy and result is self) or None, order=order, like=self)  # type: ignore[call-overload]

    def to_device(self, device: str, /, *, stream: None = None) -> Any:
        return self.to(device)  # type: ignore[attr-defined]
