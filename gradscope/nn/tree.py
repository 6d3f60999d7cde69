"""A module as a tree: finding its members, and knowing its own path."""

import itertools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Self

from gradscope.autograd.tensor import Tensor
from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.nn.parameter import is_parameter

_SETTINGS = frozenset([int, float, bool, str, type(None)])


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _members(attributes: Iterable[tuple[Any, Any]], prefix: str = "") -> list[tuple[str, Any]]:
    """The modules and tensors among attributes. Plain lists and dicts count, so that no layer goes untrained."""
    found: list[tuple[str, Any]] = []
    for key, value in attributes:
        if type(value) in _SETTINGS:
            continue
        if isinstance(value, (Tensor, Tree)):
            found.append((prefix + str(key), value))
        elif isinstance(value, (list, tuple, dict)) and key not in ("_place", "_buffers"):
            found += _members(value.items() if isinstance(value, dict) else enumerate(value), f"{prefix}{key}.")
    return found


class Tree:
    """The part of `Module` that finds parameters, buffers and submodules among the attributes."""

    # The module that holds this one, and under which name. A shared module follows the holder that claimed it last.
    _place: "tuple[weakref.ref[Tree], str] | None" = None
    # Whether each buffer belongs in the state dict. Replaced and never changed, since it starts out shared.
    _buffers: dict[str, bool] = {}  # noqa: RUF012

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._buffers and value is not None and not isinstance(value, Tensor):
            value = Tensor(value)
        elif is_parameter(vars(self).get(name)) and value is not None and not is_parameter(value):
            raise ArgumentTypeError(
                f"{name!r} is a parameter, and this {type(value).__name__} in its place would not be trained. "
                f"Set its values with `.{name}.data = array`, or replace it with nn.Parameter(array)."
            )
        for _, member in _members([(name, value)]):
            if isinstance(member, Tree) and any(module is self for module in member.modules()):
                raise ArgumentError(
                    f"Setting {name!r} would make this module contain itself. "
                    "To refer to a module without owning it, keep a weakref.ref(module)."
                )
        super().__setattr__(name, value)
        self._claim(name, value)

    def _claim(self, name: str, value: Any) -> None:
        for path, member in _members([(name, value)]):
            if isinstance(member, Tree):
                if any(member is holder for holder, _ in self._ancestry()):
                    # It held this module once, and has let go of it.
                    vars(self).pop("_place")
                vars(member)["_place"] = (weakref.ref(self), path)

    def _ancestry(self) -> Iterator[tuple["Tree", str]]:
        """This module and each that holds it, with the path from there down to here."""
        module: Tree | None = self
        path = ""
        while module is not None:
            yield module, path
            if module._place is None:
                return
            holder, name = module._place
            module, path = holder(), f"{name}.{path}" if path else name

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_place"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name, value in state.items():
            self._claim(name, value)

    def _named_members(self) -> list[tuple[str, Any]]:
        return _members(vars(self).items())

    def _walk(self, prefix: str) -> Iterator[tuple[str, "Tree", list[tuple[str, Any]]]]:
        """This module and all below it with their members, a shared one under each of its paths."""
        members = self._named_members()
        yield prefix, self, members
        for name, member in members:
            if isinstance(member, Tree):
                yield from member._walk(joined(prefix, name))

    def _tensors(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor, bool | None]]:
        """Each parameter and buffer under each of its paths, with whether it persists if it is a buffer."""
        for path, module, members in itertools.islice(self._walk(prefix), None if recurse else 1):
            for name, member in members:
                if name in module._buffers or is_parameter(member):
                    yield joined(path, name), member, module._buffers.get(name)

    def named_children(self) -> Iterator[tuple[str, Any]]:
        """The modules directly below this one, with their names."""
        return _distinct((name, member) for name, member in self._named_members() if isinstance(member, Tree))

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """This module and each below it once, under its dotted path."""
        return _distinct((path, module) for path, module, _ in self._walk(prefix))

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Each parameter once, under its dotted path."""
        return _distinct((name, x) for name, x, persists in self._tensors(prefix, recurse) if persists is None)

    def parameters_by_path(self) -> dict[str, Tensor]:
        """The parameters by dotted path, a tied one under each of its paths."""
        named = dict(self.named_parameters())
        ids = {x.id for x in named.values()}
        return named | {name: x for name, x, persists in self._tensors() if persists is None and x.id in ids}

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, under its dotted path."""
        return _distinct((name, x) for name, x, persists in self._tensors(prefix, recurse) if persists is not None)

    def children(self) -> Iterator[Any]:
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator[Any]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each parameter once, as an optimizer takes them."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep a tensor that is not trained, but moves with the module and, if `persistent`, is saved with it."""
        self._buffers = {**self._buffers, self._usable(name): persistent}
        setattr(self, name, tensor)

    def register_parameter(self, name: str, param: Tensor | None) -> None:
        """Keep a parameter, as assigning to the attribute `name` does."""
        if param is not None and not is_parameter(param):
            raise ArgumentTypeError(f"{name!r} must be an nn.Parameter or None, not {type(param).__name__}.")
        setattr(self, self._usable(name), param)

    def add_module(self, name: str, module: "Tree") -> Self:
        """Keep a submodule, as assigning to the attribute `name` does."""
        setattr(self, self._usable(name), require_module(module))
        return self

    def _usable(self, name: str) -> str:
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise ArgumentError(f"{name!r} cannot name a member: use a string with no dot that no method has.")
        return name


def require_module(module: Any) -> Any:
    if not isinstance(module, Tree):
        hint = f"Call it: {module.__name__}()" if isinstance(module, type) else "Subclass nn.Module to wrap a function"
        raise ArgumentTypeError(f"Expected a module, and got a {type(module).__name__}. {hint}.")
    return module


def _distinct(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in named:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
