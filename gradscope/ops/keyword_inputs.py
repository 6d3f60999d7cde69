"""Ops for functions that take optional arrays by keyword, such as weights, which may need gradients too."""

from collections.abc import Callable
from typing import Any

from gradscope.backend import Array
from gradscope.ops.operands import as_array
from gradscope.ops.registry import define


def define_with_keyword_inputs(
    name: str, forward: Callable[..., Array], expand: Callable[..., Array]
) -> Callable[..., Array]:
    """Register a composed op, and return `call(inputs, **params)`. `inputs` maps keywords to arrays, or to None.

    The first input is passed by position, since NumPy and CuPy do not always agree on its name.
    """

    def by_keyword(function: Callable[..., Array]) -> Callable[..., Array]:
        return lambda first, *rest, given, **params: function(
            first, **dict(zip(given[1:], rest, strict=True)), **params
        )

    op = define(name, by_keyword(forward), expand=by_keyword(expand))

    def call(inputs: dict[str, Any], **params: Any) -> Array:
        given = {keyword: x for keyword, x in inputs.items() if x is not None}
        first, *rest = given.values()
        rest = [x if isinstance(x, float | int | complex) else as_array(x) for x in rest]
        return op(as_array(first), *rest, given=tuple(given), **params)

    return call
