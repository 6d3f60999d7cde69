"""Modules that hold other modules."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from gradscope.errors import IndexRangeError
from gradscope.nn.arguments import one_step
from gradscope.nn.module import Module
from gradscope.nn.tree import require_module


class _Container(Module):
    def _entries(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Module)}

    def __len__(self) -> int:
        return len(self._entries())


class _Chain(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries().values())

    def _name_at(self, index: int) -> str:
        names = list(self._entries())
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexRangeError(f"There is no module {index}: this {type(self).__name__} holds {len(names)}.")
        return names[index]

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return vars(self)[self._name_at(index)]
        # The slice does not claim its modules, so they keep their paths in the whole.
        part = Sequential() if isinstance(self, Sequential) else ModuleList()
        vars(part).update(list(self._entries().items())[index])
        return part

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name_at(index), module)

    def append(self, module: Module) -> Self:
        return self.extend([module])

    def extend(self, modules: Iterable[Module]) -> Self:
        names = (name for name in map(str, itertools.count(len(self))) if name not in vars(self))
        for module in list(map(require_module, modules)):
            self.add_module(next(names), module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        modules = list(self)
        modules.insert(index, require_module(module))
        for name in self._entries():
            delattr(self, name)
        return self.extend(modules)

    __iadd__ = extend


class ModuleList(_Chain):
    """A list of modules, named by position."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class Sequential(_Chain):
    """Modules that are applied in turn, named by position, or by key if given as one dict.

    >>> from gradscope import nn
    >>> nn.Sequential(nn.Linear(4, 8), nn.ReLU())
    Sequential(
      (0): Linear(in_features=4, out_features=8, bias=True)
      (1): ReLU()
    )
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(map(require_module, modules))

    @one_step
    def forward(self, input: Any) -> Any:
        for name, module in self._entries().items():
            if module._place is not None and module._place[0]() is self and module._place[1] != name:
                # One module at several positions takes the name of each in turn.
                self._claim(name, module)
            input = module(input)
        return input


class ModuleDict(_Container):
    """A dict of modules, named by key."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        self.update(modules or {})

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        for name, module in dict(modules).items():
            self[name] = module

    def __getitem__(self, name: str) -> Any:
        return self._entries()[name]

    def __setitem__(self, name: str, module: Module) -> None:
        self.add_module(name, module)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def keys(self) -> Iterable[str]:
        return self._entries().keys()

    def values(self) -> Iterable[Any]:
        return self._entries().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._entries().items()
