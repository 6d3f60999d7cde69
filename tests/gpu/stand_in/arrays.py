"""`cupy.ndarray` on host memory. It follows cupy/_core/core.pyx and _routines_indexing.pyx of CuPy 14."""

import contextlib
import functools
import inspect
import re
from types import SimpleNamespace

import cupy
import cupyx.scipy.special
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tests.gpu.stand_in.meter import count

REAL_ARRAY = cupy.ndarray
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_COMPARISONS |= {"eq": np.equal, "ne": np.not_equal}
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power}
_ARITHMETIC |= {"floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul, "and": np.bitwise_and}
_ARITHMETIC |= {"or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift}
_REDUCTIONS = "all any argmax argmin max mean min prod ptp std sum var"
_OTHER_KERNELS = "argpartition argsort clip conj conjugate cumprod cumsum flatten partition repeat round sort trace"
_VIEWS = "diagonal reshape squeeze swapaxes transpose"
_FETCHING = "tolist tobytes __bool__ __int__ __float__ __complex__ __repr__ __str__ __format__"


class NeedsKernel(BaseException):
    """CuPy's Python code has reached compiled code. It is no Exception, so that CuPy's handlers let it pass."""


def is_scalar(x):
    return isinstance(x, np.number | np.bool) or type(x) in (bool, int, float, complex)


def wrap(result, source=None):
    """NumPy's result as CuPy would give it: a scalar is a 0-d array, and a view of `source` keeps that alive."""
    if isinstance(result, np.ndarray | np.number | np.bool):
        is_view = source is not None and (result is source.memory or result.base is _owner(source.memory))
        array = object.__new__(type(source) if is_view else Array)
        array.memory, array.base = np.asarray(result), None
        if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            raise ValueError(f"Unsupported dtype {array.dtype}")
        # CuPy has no read-only arrays.
        with contextlib.suppress(ValueError):
            array.memory.flags.writeable = True
        if is_view:
            array.base = source if source.base is None else source.base
        return array
    if isinstance(result, tuple | list):
        return getattr(type(result), "_make", type(result))(wrap(part, source) for part in result)
    return result


def _owner(memory):
    return memory if memory.base is None else memory.base


def unwrap(x):
    """The memory behind a kernel's argument, which may not be on the host."""
    if isinstance(x, Array):
        return x.memory
    if isinstance(x, np.ndarray) or hasattr(x, "__gradscope_apply__"):
        raise TypeError(f"Unsupported type {type(x)}")
    if type(x) in (tuple, list):
        parts = type(x)(map(unwrap, x))
        if len({isinstance(part, np.ndarray) for part in parts}) > 1:
            raise TypeError("Only cupy arrays can be joined")
        return parts
    return x


def launch(function, args, kwargs):
    """Run NumPy's `function` as a kernel, which raises no floating-point warnings."""
    count(kernels=1)
    with np.errstate(all="ignore"):
        return function(*map(unwrap, args), **{keyword: unwrap(value) for keyword, value in kwargs.items()})


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, blocking=False):
    """The one way onto the device."""
    if isinstance(obj, Array):
        memory = np.array(obj.memory, dtype, copy=copy, order=order or "K", ndmin=ndmin)
        return obj if memory is obj.memory else wrap(memory, obj)
    first = obj
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, Array):
        return wrap(launch(np.array, (obj, dtype), {"ndmin": ndmin}))
    count(uploads=1)
    is_fortran = order == "F" or (order != "C" and isinstance(obj, np.ndarray) and obj.flags.fnc)
    return wrap(np.array(obj, dtype, order="F" if is_fortran else "C", ndmin=ndmin))


def _prepared(index, shape):
    """`index` for NumPy, with its integer arrays wrapped into range, and whether it holds an array."""
    parts = [
        (part if isinstance(part, Array) else array(part, None if np.size(part) else int)).memory
        if isinstance(part, Array | np.ndarray | list | tuple | bool | np.bool)
        else part
        for part in (index if isinstance(index, tuple) else (index,))
    ]
    arrays = [position for position, part in enumerate(parts) if isinstance(part, np.ndarray)]
    if not any(part is ... for part in parts):
        parts.append(...)
    widths = [int(part is not None and part is not ...) for part in parts]
    for position in arrays:
        if parts[position].dtype == bool:
            count(waits=1)
            widths[position] = parts[position].ndim
    widths[[part is ... for part in parts].index(True)] = len(shape) - sum(widths)
    for position in arrays:
        axis = sum(widths[:position])
        if parts[position].dtype.kind in "iu" and 0 <= axis < len(shape) and shape[axis]:
            parts[position] = np.asarray(parts[position].astype(np.intp) % shape[axis])
    return tuple(parts), bool(arrays)


class Array:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        self.memory, self.base = np.empty(shape, dtype, order or "C"), None
        # A memory pool hands out what was freed, not zeros.
        if self.size < 10_000:
            self.memory.reshape(-1, order="A").view(np.uint8).fill(0xFF)

    def __getattr__(self, name):
        if hasattr(REAL_ARRAY, name) and not name.startswith("__"):
            raise NeedsKernel(name)
        raise AttributeError(f"'ndarray' object has no attribute {name!r}")

    dtype = property(lambda self: self.memory.dtype)
    ndim = property(lambda self: self.memory.ndim)
    size = property(lambda self: self.memory.size)
    nbytes = property(lambda self: self.memory.nbytes)
    itemsize = property(lambda self: self.memory.itemsize)
    strides = property(lambda self: self.memory.strides)
    shape = property(lambda self: self.memory.shape, lambda self, shape: setattr(self.memory, "shape", shape))
    T = property(lambda self: self if self.ndim < 2 else self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))
    real = property(
        lambda self: wrap(self.memory.real, self) if self.dtype.kind == "c" else self,
        lambda self, value: self.real.__setitem__(..., value),
    )
    imag = property(
        lambda self: wrap(self.memory.imag, self), lambda self, value: setattr(self.memory, "imag", unwrap(value))
    )

    @property
    def flags(self):
        names = "c_contiguous", "f_contiguous", "fnc", "forc"
        return SimpleNamespace(owndata=self.base is None, **{name: getattr(self.memory.flags, name) for name in names})

    def get(self, stream=None, order="C", out=None, blocking=True):
        count(downloads=1, waits=1, downloaded_bytes=self.nbytes)
        return self.memory.copy(order)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        outputs = kwargs.get("out", ())
        if outputs:
            (kwargs["out"],) = outputs
        function = getattr(cupy, ufunc.__name__, None) or getattr(cupyx.scipy.special, ufunc.__name__, None)
        if not hasattr(function, method):
            return NotImplemented
        if not all(isinstance(x, Array | np.ndarray) or is_scalar(x) for x in inputs + outputs):
            return NotImplemented
        if ufunc in _COMPARISONS.values():
            inputs = [x.item() if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
        return getattr(function, method)(*inputs, **kwargs)

    def __array_function__(self, func, types, args, kwargs):
        try:
            function = functools.reduce(getattr, [*func.__module__.split(".")[1:], func.__name__], cupy)
        except AttributeError:
            return NotImplemented
        if function is func or not all(issubclass(kind, Array | np.ndarray) for kind in types):
            return NotImplemented
        return function(*args, **kwargs)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        index, advanced = _prepared(index, self.shape)
        count(kernels=int(advanced))
        return wrap(np.array(self.memory[index], order="C")) if advanced else wrap(self.memory[index], self)

    def __setitem__(self, index, value):
        index, advanced = _prepared(index, self.shape)
        if not advanced and not isinstance(value, Array) and np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        count(kernels=1)
        if not isinstance(value, Array):
            value = array(value, self.dtype) if advanced else wrap(np.asarray(value, self.dtype))
        if not advanced:
            self.memory[index] = value.memory
            return
        # Threads race on a repeated index. Here the first always wins, where NumPy keeps the last.
        cells = np.arange(self.size).reshape(self.shape)[index]
        values = np.empty(np.shape(cells), self.dtype)
        values[...] = value.memory
        self.memory.put(np.ravel(cells)[::-1], values.ravel()[::-1])

    def scatter(self, ufunc, index, value):
        if self.dtype.char not in {np.add: "ilqILQefd", np.subtract: "iI"}.get(ufunc, "iILQfd"):
            raise TypeError(f"cupy.{ufunc.__name__}.at does not support {self.dtype}")
        count(kernels=1)
        with np.errstate(all="ignore"):
            ufunc.at(self.memory, _prepared(index, self.shape)[0], array(value, self.dtype, None).memory)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting and subok are not supported yet")
        memory = launch(np.ndarray.astype, (self, dtype, order or "K"), {"copy": bool(copy)})
        return self if memory is self.memory else wrap(memory)

    def copy(self, order="C"):
        return self.astype(self.dtype, order)

    def view(self, dtype=None, type=None):
        view = object.__new__(type or self.__class__)
        view.memory, view.base = self.memory.view(dtype or self.dtype), self if self.base is None else self.base
        return view

    def ravel(self, order="C"):
        return wrap(self.memory.ravel(order), self)

    def fill(self, value):
        self[...] = value

    def take(self, indices, axis=None, out=None):
        indices = indices if is_scalar(indices) or isinstance(indices, Array) else array(indices, int)
        return wrap(launch(np.take, (self, indices, axis, out), {"mode": "wrap"}))

    def dot(self, b, out=None):
        if not isinstance(b, Array):
            raise TypeError(f"Argument 'b' has incorrect type (expected cupy.ndarray, got {type(b)})")
        return wrap(launch(np.dot, (self, b, out), {}))

    def nonzero(self):
        count(waits=1)
        return wrap(self.memory.nonzero())

    def searchsorted(self, v, side="left", sorter=None):
        return cupy.searchsorted(self, v, side, sorter)

    def item(self):
        return self.get().item()

    def __reduce__(self):
        return array, (self.get(),)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __neg__(self):
        return cupy.negative(self)

    def __pos__(self):
        return cupy.positive(self)

    def __abs__(self):
        return cupy.absolute(self)

    def __invert__(self):
        return cupy.invert(self)


def compiled_signature(method):
    """A compiled method's signature, from the line of Cython that starts its docstring."""
    header = re.match(r"\w+\.\w+\((.*)\)", method.__doc__)[1]
    return inspect.signature(eval(f"lambda {re.sub(r'(int|Py_ssize_t|_ndarray_base) ', '', header)}: None"))


def _method(name):
    signature, reduces, is_view = (
        compiled_signature(getattr(REAL_ARRAY, name)),
        name in _REDUCTIONS.split(),
        name in _VIEWS.split(),
    )

    def method(self, *args, **kwargs):
        bound = signature.bind(self, *args, **kwargs).arguments
        if is_view:
            return wrap(getattr(self.memory, name)(*map(unwrap, args), **kwargs), self)
        given = {key: value for key, value in bound.items() if key != "self" and value is not None}
        if (reduces or name == "repeat") and "axis" in given:
            normalize_axis_tuple(given["axis"], self.ndim)
        if name == "argsort":
            given |= {"axis": bound.get("axis", -1), "kind": "stable"}
        if not given.get("descending"):
            given.pop("descending", None)
        positional = [given.pop(key) for key in ("kth", "repeats") if key in given]
        result = launch(np.ptp if name == "ptp" else getattr(np.ndarray, name), (self, *positional), given)
        return given["out"] if "out" in given else wrap(result, self)

    return method


def _operator(ufunc, *, reflected=False):
    def method(self, other):
        if getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        return ufunc(other, self) if reflected else ufunc(self, other)

    return method


def _in_place(ufunc):
    return lambda self, other: getattr(cupy, ufunc.__name__)(self, other, out=self)


def _fetching(name):
    return lambda self, *args: getattr(self.get(), name)(*args)


for _name in f"{_REDUCTIONS} {_OTHER_KERNELS} {_VIEWS}".split():
    setattr(Array, _name, _method(_name))
for _name, _ufunc in (_COMPARISONS | _ARITHMETIC).items():
    setattr(Array, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in _ARITHMETIC.items():
    setattr(Array, f"__r{_name}__", _operator(_ufunc, reflected=True))
    setattr(Array, f"__i{_name}__", _in_place(_ufunc))
for _name in _FETCHING.split():
    setattr(Array, _name, _fetching(_name))
