"""The ways in which users hand over their parameters."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gradscope.autograd.tensor import Tensor
from gradscope.backend import is_array
from gradscope.errors import ArgumentTypeError


def named_items(params: Any, prefix: str = "", *, tied: bool = False) -> Iterator[tuple[str | None, Any]]:
    """The tensors or arrays in a module or in nested dicts and iterables, each with its dotted path if it has one.

    With `tied`, a parameter that a module holds in several places comes under each of its paths.
    """
    if tied and hasattr(params, "parameters_by_path"):
        params = params.parameters_by_path()
    elif hasattr(params, "named_parameters"):
        params = dict(params.named_parameters())
    if isinstance(params, Tensor):
        yield prefix or None, params
    elif isinstance(params, Mapping):
        for key, value in params.items():
            yield from named_items(value, f"{prefix}.{key}" if prefix else str(key), tied=tied)
    elif isinstance(params, tuple) and len(params) == 2 and isinstance(params[0], str):
        yield from named_items(params[1], params[0], tied=tied)
    elif isinstance(params, Iterable) and not isinstance(params, str) and not is_array(params):
        for position, value in enumerate(params):
            nested = isinstance(value, Mapping) or hasattr(value, "named_parameters")
            path = f"{prefix}.{position}" if prefix else str(position) if nested else ""
            yield from named_items(value, path, tied=tied)
    else:
        yield prefix or None, params


def named_tensors(params: Any, *, tied: bool = False) -> list[tuple[str | None, Tensor]]:
    """Each distinct tensor in `params` under its path or else its own name: once, or with `tied` under every path."""
    found: dict[object, tuple[str | None, Tensor]] = {}
    for position, (name, value) in enumerate(named_items(() if params is None else params, tied=tied)):
        if not isinstance(value, Tensor):
            raise ArgumentTypeError(
                f"Parameter {name or position!r} is a plain {type(value).__name__}, which cannot be traced. "
                "Wrap it: gs.tensor(array, requires_grad=True)."
            )
        found.setdefault((value.id, name) if tied else value.id, (name or value.name, value))
    return list(found.values())
