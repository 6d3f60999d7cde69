"""A stand-in for the GPU: the real CuPy package, with its compiled core replaced by NumPy.

CuPy's own Python code runs, so its functions, keywords, checks and waits are the real ones. Where that code reaches
a kernel, the innermost public function is computed by NumPy's function of the same name, on device arrays only.
"""

import functools
import importlib
import inspect
import re
import sys
from types import SimpleNamespace

import cupy
import cupyx.scipy.special
import numpy as np
import scipy.special
from cupy_backends.cuda.api.runtime import CUDARuntimeError

from tests.gpu.stand_in import arrays, ufuncs
from tests.gpu.stand_in.arrays import Array, NeedsKernel, launch, wrap
from tests.gpu.stand_in.meter import count

_NAMESPACES = {
    cupy: np,
    cupy.linalg: np.linalg,
    cupy.fft: np.fft,
    cupy.lib.stride_tricks: np.lib.stride_tricks,
    cupyx.scipy.special: scipy.special,
}
_COMPILED = re.compile(r"cupy\._core\.(core|_routines_\w+|_kernel|_reduction|_memory_range|raw)$")
# These look at their data after the kernel at which their Python code is left.
_WAITING = {"argwhere", "nonzero", "compress", "extract", "unique", "bincount", "place", "nanmax", "nanmin"}
_NO_DEVICE = (NeedsKernel, CUDARuntimeError)
_LIBRARIES = "cupy_backends.cuda.libs.cublas", "cupy_backends.cuda.libs.cusolver", "cupyx.cusolver"


class _Compiled:
    """A kernel, or a library or an enumeration of them."""

    def __call__(self, *args, **kwargs):
        raise NeedsKernel

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return self


def _like(a, dtype=None, order="K", subok=None, shape=None):
    return wrap(launch(np.empty_like, (a, dtype, order), {"shape": shape}))


def _solver(on_host, args, kwargs):
    """A linear-algebra kernel, whose failure goes unnoticed outside `cupyx.errstate(linalg="raise")`."""
    is_checked = cupyx._ufunc_config.get_config_linalg() == "raise"
    count(waits=int(is_checked))
    try:
        return launch(on_host, args, kwargs)
    except np.linalg.LinAlgError:
        if is_checked or args[0].ndim < 2 or args[0].shape[-1] != args[0].shape[-2]:
            raise
        return launch(on_host, (cupy.full_like(args[0], np.nan), *args[1:]), kwargs)


def _function(real, on_host):
    @functools.wraps(real)
    def function(*args, **kwargs):
        try:
            if inspect.isfunction(real):
                return real(*args, **kwargs)
        except _NO_DEVICE:
            pass
        count(waits=int(on_host.__name__ in _WAITING))
        is_solver = on_host.__module__ == "numpy.linalg"
        result = (_solver if is_solver else launch)(on_host, args, kwargs)
        return wrap(result, args[0] if args and isinstance(args[0], Array) else None)

    return function


def _replacements():
    """What takes the place of each of CuPy's public objects, by the id of the real one."""
    found = {
        id(cupy.ndarray): Array,
        id(cupy.ufunc): ufuncs.Ufunc,
        id(cupy.matmul): ufuncs.matmul,
        id(cupy._core.array): arrays.array,
        id(cupy.empty_like): _like,
        id(cupy.is_available): lambda: True,
        id(cupy.get_default_memory_pool): lambda: SimpleNamespace(free_all_blocks=lambda: None),
    }
    for namespace, on_host in _NAMESPACES.items():
        for name, real in vars(namespace).items():
            counterpart = vars(on_host).get(name)
            if name.startswith("_") or id(real) in found or counterpart in (None, real):
                continue
            if isinstance(real, cupy.ufunc):
                found[id(real)] = ufuncs.Ufunc(real, counterpart)
            elif inspect.isroutine(real):
                found[id(real)] = _function(real, counterpart)
    return found


def install():
    """Turn the imported CuPy into the stand-in, for the rest of the process."""
    for name in _LIBRARIES:
        package, _, library = name.rpartition(".")
        sys.modules[name] = vars(importlib.import_module(package))[library] = _Compiled()
    for name in ("cupy.cublas", "cupyx.lapack"):
        importlib.import_module(name)
    replacements, real_ufunc = _replacements(), cupy.ufunc
    for module in [module for name, module in sys.modules.items() if re.match(r"cupyx?(\.|$)", name)]:
        for name, real in list(vars(module).items()):
            home = getattr(real if inspect.isroutine(real) or inspect.isclass(real) else type(real), "__module__", "")
            if id(real) in replacements:
                setattr(module, name, replacements[id(real)])
            elif isinstance(real, real_ufunc):
                setattr(module, name, ufuncs.Ufunc(real, None))
            elif isinstance(real, cupy._core.fusion.Fusion) or (callable(real) and _COMPILED.match(home or "")):
                setattr(module, name, _Compiled())
