"""Module: the base of every layer and model."""

import contextlib
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gradscope import display
from gradscope.autograd.mode import entered_scope
from gradscope.autograd.record import numeric_array
from gradscope.autograd.structure import map_leaves, named_leaves
from gradscope.autograd.tensor import Tensor
from gradscope.backend import copy_of, resolve_device, to_device, to_host
from gradscope.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from gradscope.nn.arguments import array_or_tensor, require_shape, value_of
from gradscope.nn.parameter import assign, convert
from gradscope.nn.tree import Tree

# The innermost module whose forward is running.
_RUNNING: "ContextVar[Module | None]" = ContextVar("gradscope_module", default=None)
_MAX_CHILDREN_SHOWN = 24
_MAX_NAMES_SHOWN = 8


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Tree):
    """Subclass this, keep layers and `Parameter`s as attributes, and write `forward`.

    The nodes that a submodule records have its path, such as "blocks.0.attn", as their scope.

    >>> import gradscope as gs, numpy as np
    >>> class Residual(gs.nn.Module):
    ...     def __init__(self, width):
    ...         super().__init__()
    ...         self.fc = gs.nn.Linear(width, width)
    ...     def forward(self, x):
    ...         return x + np.tanh(self.fc(x))
    >>> [name for name, _ in Residual(4).named_parameters()]
    ['fc.weight', 'fc.bias']
    """

    training = True
    # The attributes that `repr` shows.
    _shown: ClassVar[tuple[str, ...]] = ()

    def _not_written(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} has no forward(). Write one, or call the modules inside it.")

    forward: Callable[..., Any] = _not_written

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self._path_from(_RUNNING.get())
        token = _RUNNING.set(self)
        try:
            with entered_scope(name) if name else contextlib.nullcontext():
                return self.forward(*args, **kwargs)
        finally:
            _RUNNING.reset(token)

    def _path_from(self, caller: "Module | None") -> str:
        """The path down to this module from the one that calls it, or else from the outermost that holds it."""
        paths = {id(holder): path for holder, path in self._ancestry()}
        if caller is None:
            return next(reversed(paths.values()))
        if id(caller) not in paths:
            # It is shared and another holder claimed it last, or it was added to a plain list.
            return next((path for path, module in caller.named_modules() if module is self), type(self).__name__)
        return paths[id(caller)]

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, in this module and all below it."""
        if not isinstance(mode, bool):
            raise ArgumentTypeError(f"train() takes True or False, not {type(mode).__name__}. It does no training.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switch dropout off, and normalise by the running statistics."""
        return self.train(False)

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module, each after those below it."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set each parameter's `.grad` to None, or else to zeros."""
        clear_gradients(self.parameters(), set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def to(self, device: Any = None, dtype: DTypeLike | None = None) -> Self:
        """Move the parameters and buffers to a device, or those of a floating dtype to another, in place."""
        if dtype is None and (not isinstance(device, str) or device in np.sctypeDict):
            device, dtype = None, device
        if dtype is not None and np.dtype(dtype).kind != "f":
            raise ArgumentTypeError(f"A module's dtype must be floating, not {np.dtype(dtype)}.")
        device = device and resolve_device(device)
        for tensor in (*self.parameters(), *self.buffers()):
            recast = dtype is not None and tensor.dtype.kind == "f"
            convert(tensor, device or tensor.device, dtype if recast else tensor.dtype)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("gpu")

    def half(self) -> Self:
        return self.to(np.float16)

    def float(self) -> Self:
        return self.to(np.float32)

    def double(self) -> Self:
        return self.to(np.float64)

    def _state(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor, persists in self._tensors() if persists is not False}

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """A NumPy copy of each parameter and persistent buffer, ready for `np.savez(path, **state)`."""
        return {name: np.array(to_host(value_of(tensor))) for name, tensor in self._state().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy values in by name. Nothing changes unless every one fits and, if `strict`, all the names match."""
        if not isinstance(state_dict, Mapping):
            raise ArgumentTypeError(f"A state dict maps names to arrays, and this is a {type(state_dict).__name__}.")
        own = self._state()
        keys = IncompatibleKeys([k for k in own if k not in state_dict], [k for k in state_dict if k not in own])
        if strict and any(keys):
            raise ArgumentError(
                f"The state dict does not match this {type(self).__name__}. Missing: {_listed(keys.missing_keys)}. "
                f"Unexpected: {_listed(keys.unexpected_keys)}. Pass strict=False to load the rest."
            )
        loaded = {name: numeric_array(value_of(state_dict[name])) for name in own if name in state_dict}
        for name, values in loaded.items():
            require_shape(f"The state dict's {name!r}", values, own[name].shape)
        for name, values in loaded.items():
            assign(own[name], copy_of(to_device(values, own[name].device)))
        return keys

    def extra_repr(self) -> str:
        """The settings that `repr` shows. Override it to show your own."""
        return ", ".join(f"{name}={_setting(getattr(self, name))!r}" for name in self._shown)

    def _lines(self) -> Iterator[str]:
        children = [(name, x) for name, x in self._named_members() if isinstance(x, Tree)]
        for name, child in children[:_MAX_CHILDREN_SHOWN]:
            yield f"({name}): {child!r}"
        if len(children) > _MAX_CHILDREN_SHOWN:
            yield f"... and {len(children) - _MAX_CHILDREN_SHOWN:,} more"

    def __repr__(self) -> str:
        settings, lines = self.extra_repr(), list(self._lines())
        if not lines:
            return f"{type(self).__name__}({settings})"
        body = textwrap.indent("\n".join([settings, *lines] if settings else lines), "  ")
        return f"{type(self).__name__}(\n{body}\n)"

    def _repr_html_(self) -> str:
        def sizes(module: Module) -> str:
            return ", ".join(f"{name} {x.shape}" for name, x in module.named_parameters(recurse=False))

        rows = [(path, f"{type(m).__name__}({m.extra_repr()})", sizes(m)) for path, m in self.named_modules()]
        total = display.count(sum(x.size for x in self.parameters()), "parameter")
        title = display.tag("p", display.tag("b", type(self).__name__), f": {total}")
        return display.tag("div", title, display.table(("scope", "module", "parameters"), rows))


def _setting(value: Any) -> Any:
    return True if isinstance(value, Tensor) else value


def _listed(names: Sequence[str]) -> str:
    return display.listed(list(map(repr, names)), _MAX_NAMES_SHOWN) or "none"


def clear_gradients(parameters: Any, set_to_none: bool) -> None:
    for parameter in parameters:
        parameter.grad = None if set_to_none or parameter.grad is None else np.zeros_like(parameter.grad)


def functional_call(
    module: Module, parameters: Mapping[str, Any], args: Any = (), kwargs: Mapping[str, Any] | None = None
) -> Any:
    """Call `module` with other arrays or tensors in place of the named parameters and buffers.

    This makes a model a function of its weights, for `gs.grad`, `gs.hessian` and `gs.gradcheck`.

    >>> import gradscope as gs, numpy as np
    >>> layer, x = gs.nn.Linear(2, 1), np.array([3.0, 4.0])
    >>> gs.grad(lambda p: gs.nn.functional_call(layer, p, x))(layer.state_dict())
    {'weight': array([[3., 4.]], dtype=float32), 'bias': array([1.], dtype=float32)}
    """
    own = {name: tensor for name, tensor, _ in module._tensors()}
    stand_ins = {}
    for name, values in named_leaves(parameters):
        if name not in own:
            raise ArgumentError(f"{type(module).__name__} has no parameter {name!r}. It has {_listed(list(own))}.")
        values = array_or_tensor(values)
        require_shape(repr(name), values, own[name].shape)
        stand_ins[id(own[name])] = values if isinstance(values, Tensor) else Tensor(values, device=own[name].device)
    with contextlib.ExitStack() as restore:
        for holder in list(module.modules()):
            attributes = vars(holder)
            for name, value in list(attributes.items()):
                if any(id(x) in stand_ins for _, x in named_leaves(value)):
                    restore.callback(attributes.__setitem__, name, value)
                    attributes[name] = map_leaves(lambda x: stand_ins.get(id(x), x), value)
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
