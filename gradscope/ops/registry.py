"""What an op is, and the tables that tie NumPy's functions to ops.

A rule is `rule(g, out, *inputs, **params)`, written in plain `np.*` calls and other ops, so that it runs on NumPy
arrays, on CuPy arrays and on Tensors. It never changes its arguments. An input may be a Python scalar. The engine
sums or broadcasts the result to the input's shape and casts it to the input's dtype. For complex numbers a
holomorphic rule is just `g * f'(x)`: the engine conjugates on the way in and out.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from gradscope.backend import Array

Params: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Array]
JointRule: TypeAlias = Callable[..., Sequence[Array | None]]
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(eq=False, slots=True)
class Op:
    """A function of arrays (positional) and parameters (by keyword), with one way to differentiate it."""

    name: str
    forward: Callable[..., Any]
    # One rule per input, or None where the output is piecewise constant in that input.
    rules: tuple[Rule | None, ...] = ()
    # One rule for all inputs. It also gets `needs`, a bool per input, and may give None for the others.
    joint: JointRule | None = None
    # The same function spelled in other ops, which the engine differentiates in place of a rule.
    expand: Callable[..., Array] | None = None
    # Whether the result may be a view of the only input, and whether writes through that view reach it.
    view: Literal["writable", "read-only"] | None = None
    # `forward` returns `(out, cache)`, and rules get `cache=`. On Tensors the cache is None: it holds no graph.
    caches: bool = False
    # The rule is the user's own.
    custom: bool = False
    # The joint rule runs the user's code, which a saved trace lacks, so traces keep what it returned.
    keeps_shares: bool = False
    # The joint rule also gets `curvature(direction)`: how the output's gradient changes as the output moves, or None.
    curved: bool = False
    differentiable: bool = field(init=False)

    def __post_init__(self) -> None:
        self.differentiable = bool(self.rules or self.joint or self.expand)

    def __call__(self, *operands: Array, **params: Any) -> Array:
        """Apply the op, recording it if any operand is a Tensor."""
        for operand in operands:
            if hasattr(operand, "__gradscope_apply__"):
                return operand.__gradscope_apply__(self, operands, params)
        return self.forward(*operands, **params)[0] if self.caches else self.forward(*operands, **params)

    def __repr__(self) -> str:
        return f"Op({self.name})"


# Built-in ops by name, which is how saved traces refer to them.
OPS: dict[str, Op] = {}
# Ufuncs that are one op, called with no keywords.
UFUNCS: dict[Callable[..., Any], Op] = {}
# Front ends, with NumPy's signature, keyed by function or by `(ufunc, method name)`.
FUNCTIONS: dict[Hashable, Callable[..., Any]] = {}
# Functions whose results carry no gradient. They run on the plain values and return plain arrays.
CONSTANT: set[Hashable] = set()
# Functions that make a new array, from `like=` or a prototype. They return a Tensor that can be written into.
CREATORS: set[Hashable] = set()


def define(name: str, forward: Callable[..., Any], *rules: Rule | None, **traits: Any) -> Op:
    """Register a built-in op; `traits` are the other fields of `Op`."""
    assert name not in OPS, f"two ops are named {name}"
    op = OPS[name] = Op(name, forward, rules, **traits)
    return op


def define_ufunc(ufunc: Callable[..., Any], *rules: Rule | None, name: str | None = None) -> Op:
    """Register a ufunc with one rule per input."""
    op = UFUNCS[ufunc] = define(name or ufunc.__name__, ufunc, *rules)
    return op


def differentiable(ufunc: Callable[..., Any]) -> Callable[[Rule], Op]:
    """Decorate the rule of a ufunc with one input."""
    return lambda rule: define_ufunc(ufunc, rule)


def implements(*functions: Hashable) -> Callable[[F], F]:
    """Decorate the front end of NumPy functions: it takes their arguments and calls ops.

    The dispatcher serves `out=`, so a front end declares it only to hold its position and never sees a value.
    """

    def register(front_end: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, front_end))
        return front_end

    return register
