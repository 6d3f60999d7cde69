"""What the debugger sees of one step, in the same form whether it came from a trace or from plain arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradscope.backend import Array
from gradscope.clipping.gradients import Gradients
from gradscope.tracing.context import TracerContext


class Place(NamedTuple):
    """A position in the user's code, as on a node."""

    code: Any
    lasti: int


@dataclass(slots=True)
class Reading:
    """One parameter, watched tensor or layer at one step."""

    name: str
    kind: str
    # None for a parameter that got no gradient.
    gradient: Array
    place: Place
    # The engine's node, in a traced step.
    node: Any = None
    # A parameter's value, in an array that will not change.
    weight: Array | None = None
    # For each unit, whether it was switched off for the whole batch.
    silent: Array = None
    saturated_fraction: Array | None = None
    # Whether units that stay silent are lost to the network. Those of a hinge loss, say, are not.
    hidden: bool = False


@dataclass(slots=True)
class Observation:
    parameters: list[Reading]
    # The parameters' gradients, for clipping in place.
    gradients: Gradients
    loss: float | None
    # The loss's expression, or else the call of `record`.
    place: Place
    # Finds the watched tensors, the layers and the silent units, and returns all readings. It costs a look at each.
    look_closely: Callable[[], list[Reading]]
    trace: TracerContext | None = None
    # A parameter whose `.grad` still held an earlier step's gradient when this one's was added.
    accumulated: str | None = None
    # Values, perhaps on a GPU, whose sum becomes `loss` when the step's statistics come to the host.
    loss_terms: Sequence[Array] = ()


def with_distinct_names(readings: list[Reading]) -> list[Reading]:
    """Number the readings whose name an earlier one has."""
    uses: dict[str, int] = {}
    for reading in readings:
        count = uses[reading.name] = uses.get(reading.name, 0) + 1
        if count > 1:
            reading.name += f" ({count})"
    return readings
