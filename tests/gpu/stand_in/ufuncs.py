"""`cupy.ufunc`, with the real one's table of dtypes. It follows cupy/_core/_kernel.pyx of CuPy 14."""

import functools

import numpy as np

from tests.gpu.stand_in.arrays import Array, NeedsKernel, array, is_scalar, launch, wrap

_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
_MOVING = ("cupy_copy", "cupy_where")


def _divide(x, y):
    """Thrust scales a complex quotient by the size of the divisor, so an infinite one gives NaN."""
    quotient = np.divide(x, y)
    return np.where(np.isinf(y), np.nan, quotient) if np.iscomplexobj(quotient) else quotient


def _floor_divide(x, y):
    return np.floor(np.divide(x, y)) if np.result_type(x, y).kind == "f" else np.floor_divide(x, y)


def _remainder(x, y):
    return x - _floor_divide(x, y) * y if np.result_type(x, y).kind == "f" else np.remainder(x, y)


# Kernels whose formula gives other answers than NumPy's.
_FORMULAS = {np.divide: _divide, np.floor_divide: _floor_divide, np.remainder: _remainder}


def operand(x):
    if not isinstance(x, Array) and not is_scalar(x):
        raise TypeError(f"Unsupported type {type(x)}")
    return x


class Ufunc:
    def __init__(self, real, on_host):
        self.real, self.on_host = real, on_host
        self.name, self.__name__, self.nin, self.nout = real.name, real.__name__, real.nin, real.nout
        self.result_dtypes = functools.cache(self._result_dtypes)

    def _result_dtypes(self, kinds):
        """The outputs of the loop that CuPy itself picks for these dtypes and types of Python scalar."""
        weak = tuple(kind if kind is not bool and isinstance(kind, type) and self.nin > 1 else False for kind in kinds)
        loops = self.real._ops
        loop = loops._guess_routine_from_in_types(tuple(map(np.dtype, kinds)), weak)
        if loop is None:
            raise TypeError(f"Wrong type ({kinds}) of arguments for {self.name}")
        return self.real.types[loops.ops.index(loop)].split("->")[1]

    def __call__(self, *args, out=None, dtype=None, casting="same_kind", **others):
        if self.on_host is None:
            raise NeedsKernel(self.name)
        if others:
            raise TypeError(f"Wrong arguments {others}")
        inputs, out = list(map(operand, args[: self.nin])), (*args[self.nin :], out)[0]
        if dtype is None:
            dtypes = self.result_dtypes(tuple(x.dtype if hasattr(x, "dtype") else type(x) for x in inputs))
            results = launch(_FORMULAS.get(self.on_host, self.on_host), inputs, {})
        else:
            dtypes, results = [dtype], launch(self.on_host, inputs, {"dtype": dtype, "casting": "unsafe"})
        if self.nout > 1:
            return wrap(tuple(map(np.asarray, results, dtypes)))
        with np.errstate(all="ignore"):
            result = np.asarray(results, dtypes[0], order="C")
            if result.dtype == np.float32 and self.name not in _MOVING:
                # CuPy compiles with -ftz=true, which flushes single precision's subnormal numbers to zero.
                result = np.where(abs(result) < _SMALLEST_NORMAL, result * 0, result)
            if out is None:
                # The first subclass among the inputs is the result's.
                kinds = [type(x) for x in inputs if isinstance(x, Array) and type(x) is not Array]
                return wrap(result).view(type=kinds[0]) if kinds else wrap(result)
            np.copyto(operand(out).memory, result, casting)
        return out

    def _method(self, name, **by_ufunc):
        if self.name not in by_ufunc:
            raise NotImplementedError(f"`{self.name}.{name}` is not supported yet")
        return by_ufunc[self.name]

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        return self._method("reduce", cupy_add=array.sum, cupy_multiply=array.prod)(axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        return self._method("accumulate", cupy_add=array.cumsum, cupy_multiply=array.cumprod)(axis, dtype, out)

    def reduceat(self, array, indices, axis=0):
        return wrap(launch(self._method("reduceat", cupy_add=_differences_of_sums), (array, indices, axis), {}))

    def outer(self, A, B, **kwargs):
        A, B = array(A), array(B)
        return self(A.reshape(A.shape + (1,) * B.ndim), B, **kwargs)

    def at(self, a, indices, b=None):
        if self.real._scatter_op is None:
            raise NotImplementedError(f"`{self.name}.at` is not supported yet")
        a.scatter(self.on_host, indices, b)


def _differences_of_sums(x, starts, axis):
    x, ends = np.moveaxis(x, axis, -1), np.append(starts[1:], x.shape[axis])
    sums = np.insert(x.cumsum(-1), 0, 0, -1)
    return np.moveaxis(np.where(starts >= ends, x[..., starts], sums[..., ends] - sums[..., starts]), -1, axis)


def matmul(a, b, out=None):
    result = wrap(launch(np.matmul, (operand(a), operand(b), out), {}))
    return result if out is None else out
