"""Functions that turn a function into its derivative: grad, value_and_grad, jacobian, hessian and hvp.

Arrays go in and arrays come out. A result is a Tensor only where something outside can want its gradient: an enclosing
derivative, or a parameter that the function closes over or is given. No `.grad` changes, and no graph is released.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradscope.autograd.evaluation import NUMBER, Evaluation, unit_arrays
from gradscope.autograd.handle import Handle
from gradscope.autograd.mode import entered_scope
from gradscope.autograd.record import mark_inner_steps, tape_length
from gradscope.autograd.structure import leaves, named_leaves, with_leaves
from gradscope.backend import Array, Shape, is_array, module_of
from gradscope.errors import ArgumentError, ArgumentTypeError

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]
# With this many outputs per input, as in a least-squares fit, a Jacobian is cheaper by columns than by rows.
_TALL = 8


def _checked(fn: Function, argnums: Any) -> Argnums:
    if not callable(fn) or isinstance(fn, Handle):
        raise ArgumentTypeError(
            f"The first argument must be a function, not {type(fn).__name__}: write gs.grad(f)(x). "
            "For a loss that has been computed already, call loss.backward()."
        )
    try:
        return tuple(map(operator.index, argnums)) if np.ndim(argnums) else operator.index(argnums)
    except TypeError:
        raise ArgumentTypeError(
            f"argnums is a position or a tuple of positions, not {argnums!r:.60}. "
            "The point to differentiate at goes in a second call: gs.grad(f)(x)."
        ) from None


def _split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentError(f"With has_aux=True the function must return (value, aux), not {type(result).__name__}.")
    return result[0], result[1]


def _require_real(output: Any) -> None:
    if not isinstance(output, (Handle, *NUMBER)) and not is_array(output):
        hint = "To return more beside the value, pass has_aux=True" if isinstance(output, tuple) else "Return one"
        raise ArgumentTypeError(f"The function must return a number or an array, not {type(output).__name__}. {hint}.")
    if isinstance(output, complex) or (hasattr(output, "dtype") and output.dtype.kind == "c"):
        raise ArgumentError("The function must return real values. Use np.abs(z), z.real or z.imag.")


def _shape_of(output: Any) -> Shape:
    return getattr(output, "shape", ())


def _derivatives(evaluation: Evaluation, output: Any) -> list[Array]:
    """For each argument, the derivative of every element of `output`, with shape `output.shape + argument.shape`."""
    shape = _shape_of(output)
    planned, create_graph = evaluation.plan(output)
    if planned is None or 0 in shape:
        zeros = [module_of(x.stored).zeros(shape + x.shape, x.dtype) for x in evaluation.sources]
        return [evaluation.plain(block) for block in zeros]
    tall = math.prod(shape) > _TALL * (1 + sum(x.stored.size for x in evaluation.sources))
    if tall and not create_graph and (columns := evaluation.columns(planned)):
        return [evaluation.plain(m.reshape(shape + x.shape)) for m, x in zip(columns, evaluation.sources, strict=True)]
    blocks = []
    with entered_scope("grad") if create_graph else contextlib.nullcontext():
        rows = [evaluation.gradients(planned, seed, create_graph) for seed in unit_arrays(planned.root.stored)]
        for parts, source in zip(zip(*rows, strict=True), evaluation.sources, strict=True):
            blocks.append(np.stack(parts).reshape(shape + source.shape) if shape else parts[0])
    return [block if isinstance(block, Handle) else evaluation.plain(block) for block in blocks]


def value_and_grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the function gives `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`.

    That is what `scipy.optimize.minimize(..., jac=True)` takes.

    >>> import gradscope as gs, numpy as np
    >>> gs.value_and_grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """
    argnums = _checked(fn, argnums)

    @functools.wraps(fn, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        evaluation = Evaluation(fn, argnums, args, kwargs)
        value, _ = _split_aux(evaluation.result, has_aux)
        _require_real(value)
        shape = _shape_of(value)
        if math.prod(shape) != 1:
            raise ArgumentError(
                f"A gradient needs a scalar, and the function returned shape {shape}. "
                "Reduce it (np.sum, np.mean), or use gs.jacobian."
            )
        gradients = [g[(0,) * len(shape)] if shape else g for g in _derivatives(evaluation, value)]
        return evaluation.handed_back((evaluation.result, with_leaves(evaluation.arguments, gradients)))

    return evaluate


def grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of the scalar `fn` with respect to the arguments at `argnums`.

    An argument may be an array, a float, or nested dicts, lists and tuples of them; its gradient has the same form.
    `fn` gets copies, which it may write to. With `has_aux`, `fn` returns `(value, aux)` and the result is
    `(gradient, aux)`.

    >>> import gradscope as gs, numpy as np
    >>> gs.grad(lambda p: np.sum(p["w"] ** 2) * p["scale"])({"w": np.array([1.0, 2.0]), "scale": 3.0})
    {'w': array([ 6., 12.]), 'scale': np.float64(5.0)}
    >>> gs.grad(gs.grad(lambda x: x**3))(2.0)
    np.float64(12.0)
    """
    both = value_and_grad(fn, argnums, has_aux)

    @functools.wraps(fn, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        start = tape_length()
        value, gradient = both(*args, **kwargs)
        mark_inner_steps(start, leaves(gradient))
        return (gradient, value[1]) if has_aux else gradient

    return evaluate


def jacobian(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the derivative of each output of `fn`, with shape `output.shape + argument.shape`.

    If `fn` returns several arrays, the result has their structure outside and the arguments' structure inside.

    >>> import gradscope as gs, numpy as np
    >>> gs.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    argnums = _checked(fn, argnums)

    @functools.wraps(fn, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        evaluation = Evaluation(fn, argnums, args, kwargs)
        outputs, aux = _split_aux(evaluation.result, has_aux)
        blocks = []
        for output in leaves(outputs) or [outputs]:
            _require_real(output)
            blocks.append(with_leaves(evaluation.arguments, _derivatives(evaluation, output)))
        result = with_leaves(outputs, blocks)
        return evaluation.handed_back((result, aux) if has_aux else result)

    return evaluate


def hessian(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the second derivatives of `fn`, with shape `output.shape + 2 * argument.shape`.

    >>> import gradscope as gs, numpy as np
    >>> gs.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(fn, argnums, has_aux), argnums, has_aux)


def hvp(fn: Function) -> Function:
    """The function `(x, v, *args)` that gives the Hessian of `fn(x, *args)` times `v`, without forming the Hessian.

    That is what `scipy.optimize.minimize` takes as `hessp`.

    >>> import gradscope as gs, numpy as np
    >>> gs.hvp(lambda x: np.sum(x**3))(np.array([1.0, 2.0]), np.array([1.0, 0.5]))
    array([6., 6.])
    """
    gradient = grad(fn)

    def evaluate(x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        if is_array(x) and isinstance(v, list | tuple):
            v = np.stack(v)
        if _shapes(v) != _shapes(x):
            raise ArgumentError(f"v must have the structure and shapes of x. Got x: {_shapes(x)}, v: {_shapes(v)}.")
        directions = dict(named_leaves(v))

        @functools.wraps(fn, updated=())
        def slope(x: Any) -> Any:
            pairs = named_leaves(gradient(x, *args, **kwargs))
            return functools.reduce(operator.add, [_inner(g, directions[path]) for path, g in pairs])

        return grad(slope)(x)

    return evaluate


def _inner(g: Array, v: Array) -> Array:
    return np.sum(np.real(np.conjugate(g) * v) if g.dtype.kind == "c" else g * v)


def _shapes(tree: Any) -> Any:
    shapes = {path: np.shape(leaf) for path, leaf in named_leaves(tree)}
    return shapes.get("", shapes)
