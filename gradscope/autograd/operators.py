"""Python's operators, for tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradscope.autograd.handle import Handle
from gradscope.autograd.mutation import update
from gradscope.autograd.record import apply
from gradscope.backend import module_of
from gradscope.errors import ArgumentTypeError
from gradscope.ops.registry import UFUNCS
from gradscope.ops.sparse import is_sparse, sparse_times, times_sparse

Method = Callable[..., Any]


def _opts_out(other: object) -> bool:
    """Whether `other` has asked, by NumPy's convention, to serve operators with arrays itself."""
    return getattr(type(other), "__array_ufunc__", True) is None


def _unary(ufunc: Any) -> Method:
    return lambda self: ufunc(self)


def _binary(ufunc: Any, name: str) -> tuple[Method, Method, Method]:
    """The plain, reflected and in-place forms of an operator."""
    op = UFUNCS.get(ufunc)

    def plain(self: Any, other: Any) -> Any:
        try:
            return apply(op, (self, other)) if op else ufunc(self, other)
        except TypeError as error:
            if ufunc is np.matmul and is_sparse(other):
                return times_sparse(self, other)
            # An object that is no kind of array may know what to do with a tensor.
            is_foreign = isinstance(error, ArgumentTypeError) and not hasattr(other, "__len__")
            if _opts_out(other) or (is_foreign and hasattr(other, f"__r{name}__") and not np.isscalar(other)):
                return NotImplemented
            raise

    def reflected(self: Any, other: Any) -> Any:
        if ufunc is np.matmul and is_sparse(other):
            return sparse_times(other, self)
        return apply(op, (other, self)) if op else ufunc(other, self)

    return plain, reflected, lambda self, other: update(self, plain, other)


def _comparison(ufunc: Any) -> Method:
    def compare(self: Any, other: Any) -> Any:
        if ufunc in (np.equal, np.not_equal) and (other is None or isinstance(other, str | bytes)):
            return module_of(self).full(self.shape, ufunc is np.not_equal)[()]
        return NotImplemented if _opts_out(other) else ufunc(self, other)

    return compare


class Operators(Handle):
    __slots__ = ()
    # So that `series * tensor` is served here, and is not turned into a Series.
    __pandas_priority__ = 10_000

    __add__, __radd__, __iadd__ = _binary(np.add, "add")
    __sub__, __rsub__, __isub__ = _binary(np.subtract, "sub")
    __mul__, __rmul__, __imul__ = _binary(np.multiply, "mul")
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide, "truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide, "floordiv")
    __mod__, __rmod__, __imod__ = _binary(np.remainder, "mod")
    __pow__, __rpow__, __ipow__ = _binary(np.power, "pow")
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul, "matmul")
    __and__, __rand__, __iand__ = _binary(np.bitwise_and, "and")
    __or__, __ror__, __ior__ = _binary(np.bitwise_or, "or")
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor, "xor")
    __lshift__, __rlshift__, __ilshift__ = _binary(np.left_shift, "lshift")
    __rshift__, __rrshift__, __irshift__ = _binary(np.right_shift, "rshift")
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)
    __eq__, __ne__ = _comparison(np.equal), _comparison(np.not_equal)
    __hash__ = object.__hash__
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))
