"""ndarray's operators and methods, for tensors."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gradscope.autograd.dispatch import call_function, call_ufunc
from gradscope.autograd.handle import Handle
from gradscope.autograd.mutation import update, write
from gradscope.autograd.record import apply
from gradscope.autograd.views import apply_view, as_laid_out, read_region, region_for
from gradscope.backend import Shape
from gradscope.errors import ArgumentTypeError
from gradscope.ops.registry import UFUNCS, Op, Params

Method = Callable[..., Any]


def _unary(ufunc: Any) -> Method:
    return lambda self: ufunc(self)


def _binary(ufunc: Any) -> tuple[Method, Method, Method]:
    """The plain, reflected and in-place forms of an operator."""
    op = UFUNCS.get(ufunc)

    def plain(self: Any, other: Any) -> Any:
        return apply(op, (self, other)) if op else ufunc(self, other)

    def reflected(self: Any, other: Any) -> Any:
        return apply(op, (other, self)) if op else ufunc(other, self)

    return plain, reflected, lambda self, other: update(self, plain, other)


def _method(function: Any) -> Method:
    return lambda self, *args, **kwargs: call_function(function, (self, *args), kwargs, self)


def _spread(values: tuple[Any, ...]) -> Any:
    """The argument of a method that takes either `f(2, 3)` or `f((2, 3))`."""
    return values[0] if len(values) == 1 else values


class ArrayLike(Handle):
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

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._node.stored.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return int(self._node.stored.ndim)

    @property
    def size(self) -> int:
        return int(self._node.stored.size)

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    strides = property(lambda self: as_laid_out(self).strides)
    flags = property(lambda self: as_laid_out(self).view().flags)
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real = property(_method(np.real))
    imag = property(_method(np.imag))

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("A 0-d tensor has no length and no rows. Use it as it is, or call .item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return read_region(self, region_for(index, self))

    def __setitem__(self, index: Any, value: Any) -> None:
        write(self, index, value)

    __add__, __radd__, __iadd__ = _binary(np.add)
    __sub__, __rsub__, __isub__ = _binary(np.subtract)
    __mul__, __rmul__, __imul__ = _binary(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor)
    __lt__, __le__ = _binary(np.less)[0], _binary(np.less_equal)[0]
    __gt__, __ge__ = _binary(np.greater)[0], _binary(np.greater_equal)[0]
    __eq__, __ne__ = _binary(np.equal)[0], _binary(np.not_equal)[0]
    __hash__ = object.__hash__
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    conj = conjugate = _unary(np.conjugate)

    all, any = _method(np.all), _method(np.any)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    sum, prod, cumsum, cumprod = _method(np.sum), _method(np.prod), _method(np.cumsum), _method(np.cumprod)
    max, min, mean, std, var = _method(np.max), _method(np.min), _method(np.mean), _method(np.std), _method(np.var)
    clip, round, dot, trace = _method(np.clip), _method(np.round), _method(np.dot), _method(np.trace)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    diagonal, repeat, take = _method(np.diagonal), _method(np.repeat), _method(np.take)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return call_function(np.reshape, (self, _spread(shape)), kwargs, self)

    def transpose(self, *axes: Any) -> Any:
        return call_function(np.transpose, (self, _spread(axes) if axes else None), {}, self)

    def copy(self, order: str = "C") -> Any:
        return call_function(np.copy, (self, order), {}, self)

    def astype(self, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise ArgumentTypeError(f"Cannot cast {self.dtype} to {np.dtype(dtype)} with casting={casting!r}.")
        return call_function(np.astype, (self, dtype), {"copy": copy}, self)
