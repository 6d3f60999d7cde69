"""Every function that a tensor can intercept is differentiable, constant or refused by name."""

import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from numpy.testing import overrides

import gradscope as gs
from docs import numpy_support
from docs.numpy_support import support
from gradscope.backend import is_gpu_array
from gradscope.errors import UnsupportedError

PROMISED = Path(__file__).with_name("differentiable.txt").read_text().split()
OVERRIDABLE = overrides.get_overridable_numpy_array_functions() | overrides.get_overridable_numpy_ufuncs()
VALUES = np.array([[0.5, -1.0, 0.0], [2.0, np.nan, -np.inf]])


def test_every_promised_function_is_differentiable():
    # A few are newer than the oldest NumPy that gradscope runs on.
    present = [name for name in PROMISED if name.count(".") > 1 or hasattr(np, name.removeprefix("numpy."))]
    assert len(PROMISED) == 250
    assert len(present) >= 245
    functions = {name: pkgutil.resolve_name(name) for name in present}
    assert {name for name, f in functions.items() if support(f) != "differentiable"} == set()


def test_every_other_function_is_refused_by_name():
    x = gs.tensor([1.0, 2.0], requires_grad=True)
    refused = [f for f in OVERRIDABLE if support(f) == "refused"]
    assert np.busday_count in refused
    for function in refused:
        with pytest.raises(UnsupportedError, match=rf"{function.__name__}\b.*custom_op"):
            if isinstance(function, np.ufunc):
                function(*[x] * function.nin)
            else:
                x.__array_function__(function, (gs.Tensor,), (x,), {})


def test_an_unknown_scipy_ufunc_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r"spence.*custom_op"):
        scipy.special.spence(gs.tensor([1.0], requires_grad=True))


@pytest.mark.parametrize(
    "query",
    [
        *(np.isnan, np.isneginf, np.signbit, np.argsort, np.nanargmax, np.argwhere, np.count_nonzero, np.where),
        *(np.logical_not, np.shape, np.ndim, np.size, np.isrealobj, np.iscomplexobj, np.result_type, np.array2string),
        lambda x: np.size(x, -1),
        lambda x: np.result_type(x, 1j, np.float32),
        lambda x: np.can_cast(x, np.float32),
        lambda x: np.isclose(x, 0.5),
        lambda x: np.searchsorted([0, 1], x),
        lambda x: np.lexsort((x[0], x[1])),
        lambda x: np.greater.outer(x[0], x[1]),
        lambda x: np.logical_or.reduce(x, axis=1),
        lambda x: np.any(x, axis=0, where=x > 0),
    ],
)
def test_constant_functions_give_numpys_plain_answer(query):
    answer, expected = query(gs.tensor(VALUES, requires_grad=True)), query(VALUES)
    assert is_gpu_array(answer) or type(answer) is type(expected)
    np.testing.assert_equal(gs.to_numpy(answer)[()] if is_gpu_array(answer) else answer, expected)


def test_scipy_is_loaded_only_by_the_user():
    program = """
import sys, numpy as np, gradscope as gs
x = gs.tensor([1.0], requires_grad=True)
np.sum(np.i0(x) + np.sinc(x)).backward()
assert "scipy" not in sys.modules
import scipy.special
assert scipy.special.erf(x).requires_grad
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_support_page_is_current():
    written = numpy_support.PAGE.read_text(encoding="utf-8")
    if f"for NumPy {numpy_support.NUMPY_VERSION}," not in written:
        pytest.skip("The page lists the functions of another version of NumPy.")
    assert written == numpy_support.page(), "Run `python -m docs.numpy_support`."
