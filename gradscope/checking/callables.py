"""A user's function as a subject, differentiated by the engine or by the user's own code."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradscope.autograd.evaluation import Evaluation
from gradscope.autograd.functional import grad
from gradscope.autograd.handing_out import hand_out
from gradscope.autograd.handle import Handle
from gradscope.autograd.structure import leaves
from gradscope.autograd.tape import conjugated
from gradscope.backend import Array, copy_of, device_of, to_device
from gradscope.checking.arguments import Arguments, host_array, is_numeric
from gradscope.checking.draws import UPSTREAM, Draws
from gradscope.checking.replayed import without_hooks
from gradscope.checking.subject import Pullback, Subject, Values, attempt, joined
from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.tracing.watch import WATCH

Function: TypeAlias = Callable[..., Any]


def _one_array(result: Any) -> Array:
    """A function's result as it is, or its several arrays end to end."""
    if isinstance(result, np.ndarray | np.floating | Handle):
        return result
    outputs = leaves(result) or [result]
    for output in outputs:
        if not is_numeric(output):
            raise ArgumentTypeError(f"fn must return a number, an array or several, not {type(output).__name__}.")
    return outputs[0] if len(outputs) == 1 else joined(outputs)


class Differentiated:
    """A function of tensors. Above order 1 it stands for the gradient of the order below, under random weights."""

    def __init__(self, fn: Function, arguments: Arguments, draws: Draws, order: int) -> None:
        self._fn, self._arguments, self._draws, self._order = fn, arguments, draws, order
        # Its own size then says which slopes are too small to matter.
        self.is_a_gradient = order > 1

    def _call(self, operands: Sequence[Any], order: int) -> Array:
        if order == 1:
            return _one_array(self._fn(*self._arguments.including(operands)))

        def weighted(operands: Sequence[Any]) -> Array:
            out = self._call(operands, order - 1)
            is_complex = host_array(out).dtype.kind == "c"
            return np.sum(np.real(out * self._draws.array(UPSTREAM + order, np.shape(out), is_complex)))

        return _one_array(grad(weighted)(list(operands)))

    def evaluate(self, values: Values) -> NDArray[Any]:
        return host_array(self._call(self._arguments.operands(values), self._order))

    def quickest(self, values: Values) -> Subject:
        """The same subject, in the form that is cheapest to evaluate many times around `values`."""
        if self._order > 1 or any(variable.device != "cpu" for variable in self._arguments.variables):
            return self
        plain = OnPlainArrays(self._fn, self._arguments, self, values)
        return plain if plain.gives_the_same() else self

    def run(self, values: Values) -> Evaluation:
        operands = self._arguments.operands(values)
        return Evaluation(lambda *xs: self._call(xs, self._order), range(len(operands)), operands, {})

    def linearize(self, values: Values) -> tuple[NDArray[Any], Pullback]:
        evaluation = self.run(values)
        out, (planned, _) = evaluation.result, evaluation.plan(evaluation.result)
        reached = set(planned.order if planned else ())
        for node in reached:
            if node.op is WATCH:
                node.params = without_hooks(node.params)

        def pull(upstream: NDArray[Any]) -> Sequence[NDArray[Any] | None]:
            gradients = evaluation.gradients(planned, to_device(conjugated(upstream), device_of(out)), False)
            return [host_array(g) if x in reached else None for g, x in zip(gradients, evaluation.sources, strict=True)]

        return host_array(out), pull


class OnPlainArrays:
    """A function of tensors that is evaluated on plain arrays, which is several times faster for small ones."""

    def __init__(self, fn: Function, arguments: Arguments, on_tensors: Differentiated, centre: Values) -> None:
        self._fn, self._arguments, self._on_tensors = fn, arguments, on_tensors
        self._centre, self._at_centre = centre, on_tensors.linearize(centre)
        # A probe changes the same values in place thousands of times.
        self._values: Values = ()
        self._passed: tuple[Any, ...] = ()
        self._leaves: list[Any] = []

    def gives_the_same(self) -> bool:
        """Whether the function takes plain arrays, leaves its arguments alone, and gives what it does on tensors."""
        out, expected = attempt(self, self._centre), self._at_centre[0]
        if out is None or (out.shape, out.dtype) != (expected.shape, expected.dtype):
            return False
        untouched = list(map(id, leaves(self._passed))) == list(map(id, self._leaves))
        return untouched and np.allclose(out, expected, rtol=1e-12, atol=0, equal_nan=True)

    def evaluate(self, values: Values) -> NDArray[Any]:
        if values is not self._values:
            self._values, self._passed = values, self._arguments.viewing(values)
            self._leaves = leaves(self._passed)
        return host_array(_one_array(self._fn(*self._passed)))

    def linearize(self, values: Values) -> tuple[NDArray[Any], Pullback]:
        _, pull = self._at_centre if values is self._centre else self._on_tensors.linearize(values)
        return self.evaluate(values), pull


class WithGradient:
    """A scalar function of arrays and its hand-written gradient. With `gradient=True` it returns both."""

    def __init__(self, fn: Function, gradient: Function | bool, arguments: Arguments) -> None:
        self._fn, self._gradient, self._arguments = fn, gradient, arguments

    def _call(self, function: Function, values: Values) -> Any:
        return function(*self._arguments.including(self._arguments.operands(values)))

    def _loss_and_rest(self, values: Values) -> tuple[NDArray[Any], Any]:
        result, rest = self._call(self._fn, values), None
        if self._gradient is True:
            if not isinstance(result, tuple | list) or len(result) < 2:
                raise ArgumentError(f"With grad=True, fn must return (loss, grads), not {type(result).__name__}.")
            result, rest = result[0], result[1] if len(result) == 2 else result[1:]
        elif isinstance(result, tuple):
            raise ArgumentError(
                "With grad=, fn must return the loss alone. If it returns (loss, grads), use grad=True."
            )
        loss = host_array(_one_array(result))
        if loss.size != 1 or loss.dtype.kind == "c":
            raise ArgumentError(
                f"grad= needs a real scalar fn, and this one returned {loss.dtype} of shape {loss.shape}. "
                "For a layer, pass its rule as backward=."
            )
        return loss.copy(), rest

    def evaluate(self, values: Values) -> NDArray[Any]:
        return self._loss_and_rest(values)[0]

    def linearize(self, values: Values) -> tuple[NDArray[Any], Pullback]:
        loss, returned = self._loss_and_rest(values)
        if callable(self._gradient):
            returned = self._call(self._gradient, values)
        gradients = self._arguments.aligned(returned, "grad" if callable(self._gradient) else "fn")
        return loss, lambda upstream: [None if g is None else g * np.float64(upstream.item()) for g in gradients]


class WithBackward:
    """A layer and its hand-written rule, as in `custom_op`. A layer that returns `(out, cache)` has a cache."""

    def __init__(self, fn: Function, backward: Function, arguments: Arguments) -> None:
        self._fn, self._backward, self._arguments = fn, backward, arguments

    def _passed(self, values: Values) -> tuple[Any, ...]:
        return self._arguments.including(self._arguments.operands(values))

    def _forward(self, values: Values) -> tuple[Array, tuple[Any, ...]]:
        result = self._fn(*self._passed(values))
        out, cache = (result[0], result[1:]) if isinstance(result, tuple) and len(result) == 2 else (result, ())
        if not is_numeric(out):
            raise ArgumentTypeError(
                f"With backward=, fn must return an array or (out, cache), not {type(out).__name__}."
            )
        return out, cache

    def evaluate(self, values: Values) -> NDArray[Any]:
        return host_array(self._forward(values)[0]).copy()

    def linearize(self, values: Values) -> tuple[NDArray[Any], Pullback]:
        def pull(upstream: NDArray[Any]) -> Sequence[NDArray[Any] | None]:
            # The forward runs just before: a rule may use up its cache, or read what a layer kept from its last call.
            out, cache = self._forward(values)
            passed = (hand_out(copy_of(to_device(upstream, device_of(out)))), *(cache or (out, *self._passed(values))))
            _require_signature(
                self._backward, passed, "backward(grad, cache)" if cache else "backward(grad, out, *inputs)"
            )
            return self._arguments.aligned(self._backward(*passed), "backward")

        return self.evaluate(values), pull


def _require_signature(backward: Function, passed: Sequence[Any], form: str) -> None:
    if inspect.isfunction(backward) or inspect.ismethod(backward):
        try:
            inspect.signature(backward).bind(*passed)
        except TypeError as error:
            raise ArgumentTypeError(f"The rule is called as {form}, with {len(passed)} arguments: {error}.") from None
