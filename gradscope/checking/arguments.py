"""The arguments of a function under test, and the matching of hand-written gradients to them."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gradscope.autograd.evaluation import NUMBER, argument_name
from gradscope.autograd.handing_out import hand_out
from gradscope.autograd.handle import Handle, node_of, wrap
from gradscope.autograd.leaves import new_leaf
from gradscope.autograd.structure import leaves, named_leaves, with_leaves
from gradscope.backend import Array, copy_of, device_of, is_array, read_only, resolve_device, to_device, to_host
from gradscope.checking.subject import Values, working_value
from gradscope.errors import ArgumentError, ArgumentTypeError


def host_array(x: Any) -> NDArray[Any]:
    """A tensor, an array or a number as a NumPy array, not to be changed."""
    array: NDArray[Any] = to_host(node_of(x).value if isinstance(x, Handle) else x)
    return array


def is_numeric(x: Any) -> bool:
    array_like = isinstance(x, (Handle, *NUMBER)) or is_array(x) or (hasattr(x, "__array__") and hasattr(x, "index"))
    return array_like and not isinstance(x, str) and host_array(x).dtype.kind in "fciub"


def _is_floating(x: Any) -> bool:
    return is_numeric(x) and host_array(x).dtype.kind in "fc"


def _require_arity(fn: Callable[..., Any], count: int) -> None:
    if inspect.isfunction(fn) or inspect.ismethod(fn):
        try:
            inspect.signature(fn, follow_wrapped=False).bind(*range(count))
        except TypeError as error:
            raise ArgumentTypeError(
                f"fn is called as fn(*inputs), with {count} of them: {error}. A list or a tuple holds one item for "
                "each argument, so pass a single vector as np.array(values), and a single list as (values,)."
            ) from None


class Variable(NamedTuple):
    """A floating array among the arguments."""

    name: str
    # Its position among the leaves of all arguments.
    place: int
    value: NDArray[Any]
    device: str


class Arguments:
    """A call's arguments, split into the variables to check and everything else."""

    def __init__(self, fn: Callable[..., Any], inputs: Any, double_precision: bool, *, as_tensors: bool) -> None:
        if hasattr(inputs, "named_parameters") or isinstance(inputs, Iterator):
            raise ArgumentTypeError(
                "inputs are the arguments of fn: an array, a dict, or a tuple of them. To check a model's own "
                "parameters, trace one step and call gs.check_nodes(t)."
            )
        self._as_tensors = as_tensors
        self._tree = tuple(inputs) if type(inputs) in (tuple, list) else (inputs,)
        _require_arity(fn, len(self._tree))
        only_dict = len(self._tree) == 1 and isinstance(self._tree[0], Mapping)
        roots = [("" if only_dict else argument_name(fn, i), x) for i, x in enumerate(self._tree)]
        named = [pair for root, x in roots for pair in named_leaves(x, root)]
        self._leaves = [x for _, x in named]
        any_needs_grad = any(isinstance(x, Handle) and node_of(x).needs_grad for x in self._leaves)
        self.variables = [
            Variable(name, place, working_value(host_array(x), double_precision), self._device_for(x))
            for place, (name, x) in enumerate(named)
            if _is_floating(x) and host_array(x).size
            # Beside tensors that need a gradient, those that need none are constants.
            if not (any_needs_grad and isinstance(x, Handle) and not node_of(x).needs_grad)
        ]
        if not self.variables:
            raise ArgumentError(
                "There is nothing to check: inputs holds no floating array with elements. "
                "Integers are held constant, so convert them first: x.astype(float)."
            )

    def _device_for(self, x: Any) -> str:
        becomes_tensor = self._as_tensors and not isinstance(x, Handle) and device_of(x) == "cpu"
        return resolve_device(None) if becomes_tensor else device_of(x)

    @property
    def values(self) -> Values:
        return [variable.value for variable in self.variables]

    def hold_constant(self, held: Sequence[Variable]) -> None:
        for variable in held:
            self._leaves[variable.place] = to_device(variable.value, variable.device)
        places = {variable.place for variable in held}
        self.variables = [variable for variable in self.variables if variable.place not in places]

    def operands(self, values: Values) -> list[Any]:
        """`values` in the form that the function takes, and may write to."""
        placed = [to_device(x, variable.device) for x, variable in zip(values, self.variables, strict=True)]
        if self._as_tensors:
            return [wrap(new_leaf(x, False)) for x in placed]
        return [hand_out(copy_of(x) if x.ndim else x[()]) for x in placed]

    def including(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        """All arguments: `operands` for the variables, and copies of the other arrays."""
        given = {variable.place: x for variable, x in zip(self.variables, operands, strict=True)}
        passed = (given[place] if place in given else hand_out(self._copy(x)) for place, x in enumerate(self._leaves))
        arguments: tuple[Any, ...] = with_leaves(self._tree, passed)
        return arguments

    def viewing(self, values: Values) -> tuple[Any, ...]:
        """All arguments as read-only plain arrays, which follow later changes to `values`."""
        given = {variable.place: x for variable, x in zip(self.variables, values, strict=True)}
        passed = (given.get(place, x) for place, x in enumerate(self._leaves))
        arguments: tuple[Any, ...] = with_leaves(self._tree, (read_only(x) if is_array(x) else x for x in passed))
        return arguments

    def _copy(self, x: Any) -> Array:
        if isinstance(x, Handle):
            return wrap(new_leaf(node_of(x).value, False)) if self._as_tensors else copy_of(node_of(x).value)
        return copy_of(x) if is_array(x) else x

    def aligned(self, returned: Any, source: str) -> list[NDArray[Any] | None]:
        """Copies of the gradients that the user's `source` returned, in the order of the variables."""
        found = list(_matching(self._tree, self._one_per_argument(returned, source), source))
        return [_shaped(found[variable.place], variable, source) for variable in self.variables]

    def _one_per_argument(self, returned: Any, source: str) -> Sequence[Any]:
        tree = self._tree
        floating = [argument for argument in tree if any(map(_is_floating, leaves(argument)))]
        gradients = returned if isinstance(returned, tuple | list) else [returned]
        if len(floating) == 1 and isinstance(returned, tuple | list) and _is_sequence_for(floating[0], returned):
            gradients = [returned]
        if len(gradients) == len(tree):
            return gradients
        if len(gradients) != len(floating):
            raise ArgumentError(
                f"{source} returned {len(gradients)} gradient(s) for {len(tree)} input(s). "
                "Return a tuple with one for each, and None for those that have no gradient."
            )
        remaining = iter(gradients)
        return [next(remaining) if any(argument is x for x in floating) else None for argument in tree]


def _is_sequence_for(argument: Any, returned: Sequence[Any]) -> bool:
    """Whether a list or tuple is itself the gradient of `argument`, and not one gradient per argument."""
    if isinstance(argument, tuple | list):
        first, wanted = (x[0] if x else None for x in (returned, argument))
        return isinstance(first, tuple | list) == isinstance(wanted, tuple | list) and len(returned) == len(argument)
    return is_numeric(argument) and bool(host_array(argument).ndim) and all(isinstance(g, NUMBER) for g in returned)


def _matching(argument: Any, gradient: Any, source: str) -> Iterator[Any]:
    """The part of `gradient` for each leaf of `argument`."""
    if gradient is None or not isinstance(argument, Mapping | tuple | list):
        yield from (gradient for _ in leaves(argument))
    elif isinstance(argument, Mapping) and isinstance(gradient, Mapping):
        for key, branch in argument.items():
            if key not in gradient and any(map(_is_floating, leaves(branch))):
                raise ArgumentError(
                    f"{source} returned no gradient for {key!r}: its keys are {list(gradient)}. "
                    "Use the keys of the input, with None for an entry that has no gradient."
                )
            yield from _matching(branch, gradient.get(key), source)
    elif isinstance(argument, tuple | list) and _is_positional(gradient) and len(gradient) == len(argument):
        for branch, part in zip(argument, gradient, strict=True):
            yield from _matching(branch, part, source)
    else:
        raise ArgumentError(
            f"{source} returned a {type(gradient).__name__} that does not match its input, a "
            f"{type(argument).__name__} of {len(argument)}. Give the gradients the structure of the inputs."
        )


def _is_positional(x: Any) -> bool:
    return isinstance(x, tuple | list) or (is_array(x) and x.ndim > 0)


def _shaped(gradient: Any, variable: Variable, source: str) -> NDArray[Any] | None:
    if gradient is None:
        return None
    array, shape = host_array(gradient), variable.value.shape
    if array.dtype.kind not in "fciub":
        raise ArgumentTypeError(f"{source} returned a {type(gradient).__name__} for {variable.name}, not an array.")
    if array.shape != shape:
        raise ArgumentError(
            f"{source} returned shape {array.shape} for {variable.name}, which has shape {shape}. "
            "Check for a missing transpose, or a missing sum over axes that were broadcast."
        )
    return array.astype(array.dtype if array.dtype.kind in "fc" else float)
