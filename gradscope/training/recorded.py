"""Observing a step whose gradients were computed elsewhere and are handed over as plain arrays."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from gradscope.autograd.structure import named_leaves
from gradscope.autograd.tensor import Tensor
from gradscope.backend import Array, copy_of, device_of, is_array, to_device
from gradscope.clipping.gradients import Gradients, gather
from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.training.observation import Observation, Place, Reading


def _as_array(name: str, value: Any) -> Array:
    """`value` as an array, which shares its memory where it can: a PyTorch tensor's, say."""
    if isinstance(value, Tensor):
        raise ArgumentTypeError(f"Gradient {name!r} is a tensor. Record its .grad, or use `with debugger.step():`.")
    array = value if is_array(value) else np.asarray(value)
    if array.dtype.kind not in "fciu":
        raise ArgumentTypeError(f"Gradient {name!r} must be an array of numbers, not {type(value).__name__}.")
    return array


def _make_writable(grads: Any) -> None:
    """Replace what cannot be changed in place, such as scalars and JAX arrays, in the dict or list that holds it."""
    for key, value in list(grads.items() if isinstance(grads, Mapping) else enumerate(grads)):
        if isinstance(value, Mapping | list | tuple):
            _make_writable(value)
        elif value is not None and isinstance(grads, dict | list):
            array = _as_array(str(key), value)
            if isinstance(value, numbers.Number) or (isinstance(array, np.ndarray) and not array.flags.writeable):
                grads[key] = np.array(array, np.result_type(array, 0.0))


def _as_loss(loss: Any) -> float | None:
    if loss is None:
        return None
    value = loss.item() if hasattr(loss, "item") and all(n == 1 for n in loss.shape) else loss
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"loss must be one real number, not {type(loss).__name__}. Reduce it with np.mean.")
    return float(value)


def _copied_weights(weights: Any, arrays: Mapping[str, Array]) -> dict[str, Array]:
    copies = {}
    for name, weight in named_leaves(weights):
        if name in arrays:
            # Tensors, ours and PyTorch's, give up their values only once detached.
            value = weight.detach() if hasattr(weight, "detach") else weight
            copies[name] = copy_of(to_device(value, device_of(arrays[name])))
            if copies[name].shape != arrays[name].shape:
                raise ArgumentError(
                    f"Weight {name!r} has shape {copies[name].shape}, and its gradient {arrays[name].shape}."
                )
    return copies


def observe_arrays(
    grads: Any, loss: Any, weights: Any, place: Place, *, in_place: bool, needs_weights: bool
) -> Observation:
    """With `in_place`, the observation's gradients are the user's own memory, ready to be clipped or zeroed."""
    if not isinstance(grads, Mapping | list | tuple):
        raise ArgumentTypeError(f'record() takes a dict of gradients, as in {{"W": dW}}, not {type(grads).__name__}.')
    loss = _as_loss(loss)
    if in_place:
        _make_writable(grads)
    arrays = {name: _as_array(name, value) for name, value in named_leaves(grads)}
    if not arrays:
        raise ArgumentError('record() got no gradients. Pass a dict of arrays, as in {"W": dW}.')
    copies = _copied_weights(weights, arrays)
    gradients = gather(arrays, copies, needs_weights=needs_weights) if in_place else Gradients([], [], [], [])
    distinct: dict[int, Reading] = {}
    for name, g in arrays.items():
        distinct.setdefault(id(g), Reading(name, "parameter", g, place, weight=copies.get(name), hidden=True))
    readings = list(distinct.values())
    return Observation(readings, gradients, loss, place, lambda: _with_silent_units(readings))


def _with_silent_units(readings: list[Reading]) -> list[Reading]:
    """A dead unit gives exact zeros to its bias and to its column of `W` in `x @ W`."""
    for reading in readings:
        if (g := reading.gradient) is not None and g.ndim and g.size:
            reading.silent = ~(g != 0).reshape(-1, g.shape[-1]).any(axis=0)
    return readings
