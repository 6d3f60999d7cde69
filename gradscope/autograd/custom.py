"""Ops with a hand-written backward rule."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradscope.autograd.conversion import plain_values
from gradscope.autograd.handle import Handle
from gradscope.autograd.record import frozen
from gradscope.autograd.tape import conjugated
from gradscope.backend import Array, copy_of, device_of, is_array, resolve_device, to_device
from gradscope.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from gradscope.ops.operands import as_array, has_tensor
from gradscope.ops.registry import Op

Keywords = Sequence[tuple[str, Any]]
# Positional arguments that are not arrays or numbers (a mode, a shape, None), each with its position.
Settings = Sequence[tuple[int, Any]]


class HandWritten:
    """A user's forward and backward, run on private copies and held to their contract."""

    def __init__(
        self, forward: Callable[..., Any], backward: Callable[..., Any], name: str, cache: bool, device: str
    ) -> None:
        self.user_forward, self.user_backward = forward, backward
        self.name, self.cache, self.device = name, cache, device

    def _private(self, x: Any) -> Any:
        return copy_of(to_device(x, self.device)) if is_array(x) or isinstance(x, np.generic) else x

    def _arguments(self, arrays: Sequence[Array], settings: Settings) -> list[Any]:
        arguments = list(map(self._private, arrays))
        for position, setting in settings:
            arguments.insert(position, setting)
        return arguments

    def _keywords(self, keywords: Keywords) -> dict[str, Any]:
        return {keyword: self._private(value) for keyword, value in keywords}

    def _call(self, role: str, *args: Any, **kwargs: Any) -> Any:
        function = self.user_forward if role == "forward" else self.user_backward
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if not inspect.isfunction(function) or error.__traceback__ is None or error.__traceback__.tb_next:
                raise
            # The call itself failed, so the arguments do not fit the function.
            given = "*arrays" if role == "forward" else "grad, cache" if self.cache else "grad, out, *arrays"
            raise ArgumentTypeError(
                f"The {role} of {self.name!r} takes {inspect.signature(function)}, and is called as "
                f"{role}({', '.join([given, *(f'{keyword}=...' for keyword in kwargs)])}) with {len(args)} positional "
                "argument(s). Give it that signature."
            ) from None

    def forward(self, *arrays: Array, keywords: Keywords = (), settings: Settings = ()) -> Any:
        out = self._call("forward", *self._arguments(arrays, settings), **self._keywords(keywords))
        if self.cache:
            if not isinstance(out, tuple) or len(out) != 2:
                raise ArgumentError(f"With cache=True, the forward of {self.name!r} must return (out, cache).")
            out, cache = out
        if not is_array(out) and not isinstance(out, np.generic | float | int | complex):
            raise ArgumentTypeError(
                f"The forward of {self.name!r} must return one array, not {type(out).__name__}. "
                "Pass tensors as its arguments, and use cache=True if it returns (out, cache)."
            )
        out = copy_of(to_device(out, "gpu" if "gpu" in map(device_of, arrays) else "cpu"))
        out = out[()] if out.ndim == 0 else out
        return (out, _copied(cache)) if self.cache else out

    def joint(
        self,
        g: Array,
        out: Array,
        *arrays: Array,
        needs: Sequence[bool],
        keywords: Keywords = (),
        settings: Settings = (),
        cache: Any = None,
    ) -> list[Array | None]:
        if isinstance(out, Handle):
            raise UnsupportedError(
                f"The backward of custom op {self.name!r} works on plain arrays, so it cannot be differentiated "
                "again. For higher orders, write the op in NumPy calls on tensors."
            )
        g = self._private(conjugated(g))
        if self.cache:
            shares = self._call("backward", g, _copied(cache))
        else:
            arguments = self._arguments(arrays, settings)
            shares = self._call("backward", g, self._private(out), *arguments, **self._keywords(keywords))
        shares = shares if isinstance(shares, tuple | list) else [shares]
        if settings and len(shares) == len(arrays) + len(settings):
            shares = [share for position, share in enumerate(shares) if position not in dict(settings)]
        if len(shares) != len(arrays):
            raise ArgumentError(
                f"The backward of {self.name!r} returned {len(shares)} gradient(s) for {len(arrays)} input(s). "
                "Return a tuple with one for each, and None for those that have no gradient."
            )
        return [
            self._checked(share, x, position) if needed and share is not None else None
            for position, (share, x, needed) in enumerate(zip(shares, arrays, needs, strict=True))
        ]

    def _checked(self, share: Any, x: Array, position: int) -> Array:
        share = copy_of(to_device(plain_values(share, self.name), device_of(x)))
        if share.shape != x.shape:
            raise ArgumentError(
                f"The backward of {self.name!r} returned shape {share.shape} for input {position}, which has shape "
                f"{x.shape}. Check for a missing transpose, or a missing sum over axes that were broadcast."
            )
        return conjugated(share)


def _copied(cache: Any) -> Any:
    """A cache with its arrays copied: hand-written rules often edit them in place, and may be run again."""
    if type(cache) is tuple or type(cache) is list:
        return type(cache)(map(_copied, cache))
    if type(cache) is dict:
        return {key: _copied(value) for key, value in cache.items()}
    return copy_of(cache) if is_array(cache) else cache


def _is_input(x: Any) -> bool:
    return is_array(x) or isinstance(x, np.number | float | int | complex | list) or has_tensor(x)


def make_custom_op(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    name: str | None = None,
    cache: bool = False,
    device: str = "cpu",
) -> Op:
    """The `Op` for a user's pair of functions. Its parameters are `keywords` and `settings`."""
    if not callable(forward) or not callable(backward):
        raise ArgumentTypeError("custom_op needs two functions: forward(*arrays) and backward(grad, out, *arrays).")
    name = name or str(getattr(forward, "__name__", type(forward).__name__))
    pair = HandWritten(forward, backward, name, cache, resolve_device(device))
    return Op(name, pair.forward, joint=pair.joint, caches=cache, custom=True, keeps_shares=True)


def custom_op(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *,
    name: str | None = None,
    cache: bool = False,
    device: str = "cpu",
) -> Callable[..., Any]:
    """Make a differentiable function from a forward and a hand-written backward rule.

    `forward(*arrays)` returns one array, and `backward(grad, out, *arrays)` one gradient (or None) per input. With
    `cache=True`, `forward` returns `(out, cache)` and the rule is `backward(grad, cache)`. Keywords go to `forward`,
    and to `backward` unless it has a cache. Both get copies, as NumPy arrays unless `device="gpu"`.

    >>> import gradscope as gs
    >>> cube = gs.custom_op(lambda x: x**3, lambda grad, out, x: 3 * x**2 * grad, name="cube")
    >>> x = gs.tensor(2.0, requires_grad=True)
    >>> cube(x).backward()
    >>> float(x.grad)
    12.0
    """
    op = make_custom_op(forward, backward, name, cache, device)

    @functools.wraps(forward, updated=())
    def call(*operands: Any, **keywords: Any) -> Any:
        arrays = [as_array(x) if has_tensor(x) else x for x in operands if _is_input(x)]
        params = {
            "keywords": tuple((keyword, frozen(value, op, keyword)) for keyword, value in keywords.items()),
            "settings": tuple((position, x) for position, x in enumerate(operands) if not _is_input(x)),
        }
        result = op(*arrays, **{name: value for name, value in params.items() if value})
        if isinstance(result, Handle) and result._node.dtype.kind not in "fc":
            result._node.needs_grad = False
        return result

    return call
