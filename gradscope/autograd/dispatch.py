"""NumPy's two override protocols: from a call on tensors to its op, its plain result or its refusal."""

import importlib
import inspect
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from gradscope.autograd.conversion import plain_values, refuse_cut, would_cut
from gradscope.autograd.handing_out import hand_out
from gradscope.autograd.handle import Handle, wrap
from gradscope.autograd.leaves import new_leaf
from gradscope.autograd.mutation import write, write_result
from gradscope.autograd.record import apply, mark_inner_steps, numeric_array, tape_length
from gradscope.backend import device_of, module_for, to_device, to_host
from gradscope.errors import ArgumentError, UnsupportedError
from gradscope.ops.operands import has_tensor
from gradscope.ops.registry import CONSTANT, CREATORS, FUNCTIONS, UFUNCS

_TORCH_KEYWORDS = {"dim": "axis", "dims": "axes", "keepdim": "keepdims", "unbiased": "ddof"}


def _name(function: Any) -> str:
    if isinstance(function, tuple):
        return f"{_name(function[0])}.{function[1]}"
    module = getattr(function, "__module__", None) or ("numpy" if hasattr(np, function.__name__) else "")
    return f"{module}.{function.__name__}".lstrip(".").replace("numpy.", "np.")


def _refusal(function: Any) -> UnsupportedError:
    return UnsupportedError(
        f"gradscope cannot differentiate {_name(function)}. Give it a backward rule with gs.custom_op, "
        "or pass t.numpy() if no gradient should flow through it."
    )


def _keyword_refusal(function: Any, keyword: str) -> UnsupportedError:
    if keyword in _TORCH_KEYWORDS:
        return UnsupportedError(f"{keyword}= is PyTorch's name. Tensors follow NumPy: use {_TORCH_KEYWORDS[keyword]}=.")
    return UnsupportedError(
        f"gradscope does not support {keyword}= in {_name(function)}. Leave it out, or wrap the call in gs.custom_op."
    )


def _on_values(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *, protect: bool = False) -> Any:
    call = getattr(*function) if isinstance(function, tuple) else function
    args, options = plain_values((args, list(kwargs.values())), call.__name__, protect=protect)
    # Arrays that have been handed out know how to meet host arrays, and what to do where CuPy lacks a function.
    args, options = hand_out((args, options))
    return call(*args, **dict(zip(kwargs, options, strict=True)))


def _call_front_end(key: Hashable, front_end: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    start = tape_length()
    try:
        result = front_end(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        # The call itself failed, so the arguments do not fit the front end.
        unknown = [keyword for keyword in kwargs if keyword not in inspect.signature(front_end).parameters]
        if unknown:
            raise _keyword_refusal(key, unknown[0]) from None
        raise UnsupportedError(f"gradscope does not support these arguments to {_name(key)}: {error}") from None
    mark_inner_steps(start, result)
    return result


def _take_out(front_end: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
    """The `out` argument, however it was passed, and the positional arguments without it."""
    if "out" in kwargs:
        return kwargs.pop("out"), args
    if len(args) > 1 and hasattr(front_end, "__code__"):
        positional = front_end.__code__.co_varnames[: min(len(args), front_end.__code__.co_argcount)]
        if "out" in positional:
            at = positional.index("out")
            return args[at], (*args[:at], None, *args[at + 1 :])
    return None, args


def _deliver(out: Any, result: Any, operands: Any, casting: Any = "same_kind") -> Any:
    if isinstance(out, Handle):
        write_result(out, result, casting=casting)
    else:
        refuse_cut(operands, "buffer")
        np.copyto(hand_out(out), hand_out(plain_values(result, "out=")), casting=casting)
    return out


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], like: Handle) -> Any:
    """Serve a NumPy function, or a ufunc method given as `(ufunc, name)`."""
    front_end = FUNCTIONS.get(function)
    out, args = _take_out(front_end, args, kwargs)
    if front_end is not None:
        result = _call_front_end(function, front_end, args, kwargs)
        if function in CREATORS and not isinstance(result, Handle):
            result = wrap(new_leaf(to_device(numeric_array(result), device_of(like)), needs_grad=False))
        elif type(result) is not Handle.concrete:
            result = hand_out(result)
    elif function in CONSTANT or (isinstance(function, tuple) and function[0] in CONSTANT):
        if not kwargs.keys().isdisjoint(_TORCH_KEYWORDS):
            raise _keyword_refusal(function, next(keyword for keyword in kwargs if keyword in _TORCH_KEYWORDS))
        result = _on_values(function, args, kwargs)
    elif function in CREATORS:
        create = getattr(module_for(device_of(like)), function.__name__)
        prototypes = [x._node.stored if isinstance(x, Handle) else x for x in args[:1]]
        result = wrap(new_leaf(create(*prototypes, *args[1:], **kwargs), needs_grad=False))
    elif would_cut([args, *kwargs.values()]):
        raise _refusal(function)
    else:
        result = _on_values(function, args, kwargs, protect=True)
    if out is None:
        return result
    if np.shape(result) != out.shape:
        raise ArgumentError(f"out= has shape {out.shape}, and the result of {_name(function)} has {np.shape(result)}.")
    return _deliver(out, result, args)


def call_ufunc(ufunc: Any, method: str, operands: tuple[Any, ...], kwargs: dict[str, Any], like: Handle) -> Any:
    if not kwargs and method == "__call__" and ufunc in CONSTANT:
        return ufunc(*[hand_out(plain_values(x, ufunc.__name__)) for x in operands])
    if ufunc not in UFUNCS and "scipy.special" in sys.modules:
        importlib.import_module("gradscope.ops.special")
    if "out" in kwargs:
        if len(kwargs["out"]) > 1:
            raise _keyword_refusal(ufunc, "out")
        kwargs["out"] = kwargs["out"][0]
    if method == "at":
        return _at(ufunc, *operands)
    if method != "__call__":
        return call_function((ufunc, method), operands, kwargs, like)
    if ufunc not in UFUNCS:
        return call_function(ufunc, operands, kwargs, like)
    out, where = kwargs.pop("out", None), kwargs.pop("where", True)
    dtype, casting = kwargs.pop("dtype", None), kwargs.pop("casting", "same_kind")
    if kwargs:
        raise _keyword_refusal(ufunc, next(iter(kwargs)))
    start, inputs = tape_length(), operands
    if dtype is not None:
        inputs = tuple(x.astype(dtype, casting=casting, copy=False) if hasattr(x, "dtype") else x for x in inputs)
    if where is True:
        result = _apply_ufunc(ufunc, inputs)
        result = result if out is None else _deliver(out, result, operands, casting)
    else:
        result = _masked(ufunc, inputs, out, plain_values(where, "where="))
    mark_inner_steps(start, result)
    return result


def _apply_ufunc(ufunc: Any, operands: tuple[Any, ...]) -> Any:
    return apply(UFUNCS[ufunc], operands) if any(isinstance(x, Handle) for x in operands) else ufunc(*operands)


def _masked(ufunc: Any, operands: tuple[Any, ...], out: Any, where: Any) -> Any:
    """Serve `where=`. Elements left out are never computed, so their NaNs reach neither the value nor the gradient."""
    shape = np.broadcast_shapes(*map(np.shape, operands), np.shape(where), () if out is None else out.shape)
    mask = np.broadcast_to(to_host(where).astype(bool, copy=False), shape)
    chosen = tuple(np.broadcast_to(x, shape)[mask] if np.ndim(x) or has_tensor(x) else x for x in operands)
    result = _apply_ufunc(ufunc, chosen)
    if out is None:
        out = np.zeros(shape, result.dtype, like=result)
    elif not isinstance(out, Handle):
        refuse_cut(operands, "buffer")
        result = hand_out(plain_values(result, "out="))
    out[mask] = result
    return out


def _at(ufunc: Any, target: Any, index: Any, *operands: Any) -> None:
    if not isinstance(target, Handle):
        refuse_cut(operands, "buffer")
        _on_values((ufunc, "at"), (target, index, *operands), {})
    elif ufunc is np.add or ufunc is np.subtract:
        write(target, index, operands[0] if ufunc is np.add else np.negative(operands[0]), add=True)
    else:
        call_function((ufunc, "at"), (target, index, *operands), {}, target)
