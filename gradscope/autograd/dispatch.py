"""NumPy's two override protocols: from a call on tensors to its op, its plain result or its refusal."""

import importlib
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from gradscope.autograd.conversion import plain_values, refuse_cut, would_cut
from gradscope.autograd.handing_out import hand_out
from gradscope.autograd.handle import Handle, wrap
from gradscope.autograd.leaves import new_leaf
from gradscope.autograd.mode import MODE
from gradscope.autograd.mutation import write, write_result
from gradscope.autograd.record import mark_inner_steps, numeric_array, tape_length
from gradscope.backend import Shape, device_of, module_for, to_device, to_host
from gradscope.errors import ArgumentError, UnsupportedError
from gradscope.ops import ufunc_keywords
from gradscope.ops.operands import as_array, has_tensor
from gradscope.ops.registry import CONSTANT, CREATORS, FUNCTIONS, UFUNCS
from gradscope.ops.sources import cast

_TORCH_KEYWORDS = {"dim": "axis", "dims": "axes", "keepdim": "keepdims", "unbiased": "ddof"}
_UFUNC_KEYWORDS = {"order", "subok", *ufunc_keywords.LOOP_KEYWORDS, *ufunc_keywords.AXIS_KEYWORDS}
# NumPy's default for a keyword that was not given, which wrappers pass on.
_NOT_GIVEN = np._NoValue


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
    tapes = MODE.get().tapes
    start = len(tapes[0].ops) if tapes else 0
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
    if tapes:
        mark_inner_steps(start, result)
    return result


@cache
def _position_of_out(front_end: Any) -> int | None:
    code = getattr(front_end, "__code__", None)
    positional = code.co_varnames[: code.co_argcount] if code else ()
    return positional.index("out") if "out" in positional else None


def _take_out(front_end: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
    """The `out` argument, however it was passed, and the positional arguments without it."""
    if "out" in kwargs:
        return kwargs.pop("out"), args
    at = _position_of_out(front_end)
    if at is not None and at < len(args):
        return args[at], (*args[:at], None, *args[at + 1 :])
    return None, args


def _deliver(out: Any, result: Any, operands: Any, casting: Any = "same_kind") -> Any:
    if isinstance(out, Handle):
        write_result(out, result, casting=casting)
    else:
        np.copyto(hand_out(out), _for_plain_buffer(result, operands), casting=casting)
    return out


def _deliver_chosen(out: Any, mask: Any, chosen: Any, operands: Any) -> Any:
    out[mask] = chosen if isinstance(out, Handle) else _for_plain_buffer(chosen, operands)
    return out


def _for_plain_buffer(result: Any, operands: Any) -> Any:
    if isinstance(result, Handle):
        # The operands decide, since a result is new even if backward has passed them all.
        refuse_cut(operands, "buffer")
    return hand_out(plain_values(result, "out="))


def _mask(where: Any, *shapes: Shape) -> Any:
    mask = to_host(plain_values(where, "where=")).astype(bool, copy=False)
    return np.broadcast_to(mask, np.broadcast_shapes(mask.shape, *shapes))


def _new_tensor(values: Any, like: Handle) -> Any:
    return wrap(new_leaf(to_device(numeric_array(values), device_of(like)), needs_grad=False))


def _create(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], like: Handle) -> Any:
    if function.__name__.endswith("_like"):
        # `like` is the prototype, whose values are not read.
        args = (like._node.stored, *args[1:])
        kwargs = {keyword: x for keyword, x in kwargs.items() if keyword not in ("a", "prototype")}
    refuse_cut(args, "array")
    args = tuple(x.tolist() if isinstance(x, Handle) else x for x in args)  # type: ignore[attr-defined]
    create = getattr(module_for(device_of(like)), function.__name__)
    return wrap(new_leaf(create(*args, **kwargs), needs_grad=False))


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], like: Handle) -> Any:
    """Serve a NumPy function, or a ufunc method given as `(ufunc, name)`."""
    front_end = FUNCTIONS.get(function)
    if kwargs and kwargs.get("keepdims") is _NOT_GIVEN:
        kwargs = {keyword: x for keyword, x in kwargs.items() if x is not _NOT_GIVEN}
    out = None
    if len(args) > 1 or "out" in kwargs:
        out, args = _take_out(front_end, args, kwargs)
    if front_end is not None:
        result = _call_front_end(function, front_end, args, kwargs)
        if not isinstance(result, Handle):
            result = _new_tensor(result, like) if function in CREATORS else hand_out(result)
    elif function in CONSTANT or (isinstance(function, tuple) and function[0] in CONSTANT):
        if not kwargs.keys().isdisjoint(_TORCH_KEYWORDS):
            raise _keyword_refusal(function, next(keyword for keyword in kwargs if keyword in _TORCH_KEYWORDS))
        result = _on_values(function, args, kwargs)
    elif function in CREATORS:
        result = _create(function, args, kwargs, like)
    elif would_cut([args, *kwargs.values()]):
        raise _refusal(function)
    else:
        result = _on_values(function, args, kwargs, protect=True)
    if out is None:
        return result
    if np.shape(result) != out.shape:
        raise ArgumentError(f"out= has shape {out.shape}, and the result of {_name(function)} has {np.shape(result)}.")
    operands = [args, *kwargs.values()]
    if "where" in kwargs and (function is np.clip or (isinstance(function, tuple) and function[1] == "outer")):
        # As in a ufunc, and unlike in a reduction, the mask says which elements of `out` to write.
        mask = _mask(kwargs["where"], out.shape)
        return _deliver_chosen(out, mask, result[mask], operands)
    return _deliver(out, result, operands, kwargs.get("casting", "same_kind"))


def call_ufunc(ufunc: Any, method: str, operands: tuple[Any, ...], kwargs: dict[str, Any], like: Handle) -> Any:
    if not kwargs and method == "__call__" and ufunc in CONSTANT:
        name = ufunc.__name__
        return ufunc(*[x if type(x) in (int, float) else hand_out(plain_values(x, name)) for x in operands])
    if ufunc not in UFUNCS and "scipy.special" in sys.modules:
        importlib.import_module("gradscope.ops.special")
    if method == "at":
        return _at(ufunc, *operands)
    outs = kwargs.pop("out", (None,) * ufunc.nout)
    if method != "__call__":
        return call_function((ufunc, method), operands, {**kwargs, "out": outs[0]}, like)
    if ufunc not in UFUNCS and ufunc not in FUNCTIONS and ufunc not in CONSTANT and would_cut(operands):
        raise _refusal(ufunc)
    start = tape_length()
    results = _with_keywords(ufunc, operands, outs, **kwargs)
    mark_inner_steps(start, results)
    return tuple(results) if ufunc.nout > 1 else results[0]


def _with_keywords(
    ufunc: Any, operands: Sequence[Any], outs: Sequence[Any], where: Any = True, **keywords: Any
) -> list[Any]:
    """The results of a ufunc, each written to its `out` if it has one."""
    if unknown := keywords.keys() - _UFUNC_KEYWORDS:
        raise _keyword_refusal(ufunc, min(unknown))
    inputs, call = operands, partial(_plain_call, ufunc)
    if loop := {keyword: keywords[keyword] for keyword in ufunc_keywords.LOOP_KEYWORDS.intersection(keywords)}:
        inputs = ufunc_keywords.in_loop_dtypes(ufunc, operands, **loop)
    if axes := {keyword: keywords[keyword] for keyword in ufunc_keywords.AXIS_KEYWORDS.intersection(keywords)}:
        call = partial(ufunc_keywords.along_core_axes, ufunc, call, **axes)
    if where is not True:
        mask = _mask(where, *(as_array(x).shape for x in (*inputs, *outs) if x is not None))
        call = partial(ufunc_keywords.where_chosen, call, mask)
    delivered = []
    for result, out in zip(call(*inputs) if ufunc.nout > 1 else [call(*inputs)], outs, strict=True):
        if where is not True:
            target = np.zeros_like(result, shape=mask.shape) if out is None else out
            result = _deliver_chosen(target, mask, result, operands)
        elif out is not None:
            result = _deliver(out, result, operands, keywords.get("casting", "same_kind"))
        if out is None and "order" in keywords:
            result = ufunc_keywords.laid_out(result, operands, keywords["order"])
        delivered.append(result)
    return delivered


def _plain_call(ufunc: Any, *operands: Any) -> Any:
    if not has_tensor(operands):
        return ufunc(*operands)
    if ufunc not in UFUNCS and ufunc not in FUNCTIONS:
        return _on_values(ufunc, operands, {})
    return (UFUNCS.get(ufunc) or FUNCTIONS[ufunc])(*(as_array(x) if has_tensor(x) else x for x in operands))


def _at(ufunc: Any, target: Any, index: Any, *operands: Any) -> None:
    if not isinstance(target, Handle):
        refuse_cut(operands, "buffer")
        _on_values((ufunc, "at"), (target, index, *operands), {})
    elif ufunc is np.add:
        write(target, index, operands[0], add=True)
    elif ufunc is np.subtract:
        values = as_array(operands[0])
        write(target, index, -cast(values, np.promote_types(values.dtype, target._node.dtype)), add=True)
    else:
        call_function((ufunc, "at"), (target, index, *operands), {}, target)
