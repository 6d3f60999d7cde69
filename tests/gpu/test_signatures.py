"""What gradscope and the stand-in assume of CuPy, against the real package. None of this needs a device."""

import ast
import inspect
from pathlib import Path

import pytest

import gradscope as gs
from gradscope.autograd.handing_out import hand_out, is_whole_of
from gradscope.backend import to_device
from gradscope.ops.registry import CREATORS, FUNCTIONS

pytestmark = pytest.mark.cpu_only
cupy, cupyx = pytest.importorskip("cupy"), pytest.importorskip("cupyx")


def resolved(expression):
    """The object of CuPy's that an expression such as `module_of(x).zeros` may stand for, or None."""
    match expression:
        case ast.Name("cupyx"):
            return cupyx
        case ast.Name("xp" | "cupy") | ast.Call(ast.Name("module_of" | "module_for")):
            return cupy
        case ast.Attribute(owner, name) if (found := resolved(owner)) is not None:
            return getattr(found, name)
    return None


def signature(function):
    from tests.gpu.stand_in.arrays import compiled_signature

    return inspect.signature(function) if inspect.isfunction(function) else compiled_signature(function)


def test_every_direct_call_fits_cupys_signature():
    checked = 0
    for path in Path(gs.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if (
                isinstance(call, ast.Call)
                and isinstance(call.func, ast.Attribute)
                and (function := resolved(call.func))
            ):
                function = getattr(function, "__wrapped__", function)
                keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
                signature(function).bind_partial(*call.args, **keywords)
                checked += 1
    assert checked > 40


def test_cupy_has_every_creator():
    assert [f.__name__ for f in CREATORS - FUNCTIONS.keys() if not hasattr(cupy, f.__name__)] == []


def test_the_stand_in_has_only_cupys_methods_and_keywords():
    from tests.gpu.stand_in.arrays import Array

    for name, method in vars(Array).items():
        if not name.startswith("_") and name != "scatter":
            real = getattr(cupy.ndarray, name)
            if inspect.isfunction(method) and method.__name__ == name:
                assert list(inspect.signature(method).parameters) == list(signature(real).parameters), name


def test_cupys_own_array_can_be_handed_out_and_taken_back():
    # An array over memory that is never touched.
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(256, 48, None, device_id=0), 0)
    array = cupy.ndarray((2, 3), float, memory)
    handed = hand_out(array)
    assert type(handed) is type(handed[0]) is type(handed.T) is not cupy.ndarray
    assert is_whole_of(handed, array) and not is_whole_of(handed[::-1], array)
    assert type(to_device(handed, "gpu")) is cupy.ndarray
