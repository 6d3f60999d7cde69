"""Plain data as JSON. Whatever JSON lacks becomes an object with one key, which names its type."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gradscope.backend import Array, is_array
from gradscope.clipping.strategies import Strategy
from gradscope.errors import FileFormatError
from gradscope.ops.registry import OPS, Op
from gradscope.storage.archive import ArrayTable
from gradscope.storage.recorded_rules import UnsavedStrategy


class Encoder:
    def __init__(self, records: Mapping[str, type], shared: Mapping[type, Callable[[Any], Any]]) -> None:
        """`records` are saved field by field. Objects of a `shared` type go in tables, and are saved as references."""
        self.arrays = ArrayTable()
        self._records, self._shared = {cls: name for name, cls in records.items()}, shared

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self(item) for item in value]
        if kind in self._shared:
            return {kind.__name__: self._shared[kind](value)}
        if kind in self._records:
            names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
            return {self._records[kind]: {name: self(getattr(value, name)) for name in names}}
        if is_array(value) or isinstance(value, np.generic):
            return {"array": self.arrays.number(value)}
        match value:
            case float():
                return {"float": repr(value)}
            case complex():
                return {"complex": self([value.real, value.imag])}
            case tuple() | range():
                return {"tuple": self(list(value))}
            case set() | frozenset():
                return {"set": self(list(value))}
            case dict():
                return {"dict": [[self(key), self(item)] for key, item in value.items()]}
            case slice():
                return {"slice": self([value.start, value.stop, value.step])}
            case Strategy():
                return self(UnsavedStrategy(kind.__name__))
            case Op():
                return {"op": value.name}
            case np.dtype() | type() if not np.dtype(value).hasobject:
                return {"dtype": np.dtype(value).str}
            case _ if value is ...:
                return {"ellipsis": None}
        raise FileFormatError(f"A {kind.__name__} cannot be saved: a gradscope file holds data, and no code.")


class Decoder:
    def __init__(
        self, arrays: list[Array], records: Mapping[str, type], shared: Mapping[type, Callable[[Any], Any]]
    ) -> None:
        self.arrays, self._records = arrays, records
        self._readers: dict[str, Callable[[Any], Any]] = {
            "array": arrays.__getitem__,
            "float": float,
            "complex": lambda parts: complex(*self(parts)),
            "tuple": lambda items: tuple(self(items)),
            "set": lambda items: set(self(items)),
            "dict": lambda pairs: dict(self(pairs)),
            "slice": lambda bounds: slice(*self(bounds)),
            "op": builtin_op,
            "dtype": np.dtype,
            "ellipsis": lambda _: ...,
            **{kind.__name__: read for kind, read in shared.items()},
        }

    def __call__(self, data: Any) -> Any:
        if type(data) is list:
            return [self(item) for item in data]
        if type(data) is not dict:
            return data
        ((name, content),) = data.items()
        if name in self._readers:
            return self._readers[name](content)
        return _build(self._records[name], {field: self(item) for field, item in content.items()})


def _build(cls: Any, fields: dict[str, Any]) -> Any:
    if issubclass(cls, tuple):
        return cls(**fields)
    state = {field.name: fields.pop(field.name) for field in dataclasses.fields(cls) if not field.init}
    record = cls(**fields)
    for name, value in state.items():
        object.__setattr__(record, name, value)
    return record


def builtin_op(name: str) -> Op:
    if name not in OPS:
        try:
            import gradscope.ops.special  # noqa: F401
        except ImportError:
            raise FileFormatError(f"The file uses the op {name!r}, which needs SciPy. Install it.") from None
    if name not in OPS:
        raise FileFormatError(f"The file uses the op {name!r}, which this gradscope lacks. Upgrade gradscope.")
    return OPS[name]
