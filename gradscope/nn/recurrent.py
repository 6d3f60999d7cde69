"""One step of a recurrent network. Each gate is a node of its own, so that a trace shows which one saturates."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from gradscope.backend import Array, module_of
from gradscope.errors import ArgumentTypeError
from gradscope.nn.activations import relu, sigmoid
from gradscope.nn.arguments import floating, one_step, require_shape, size
from gradscope.nn.basic import linear, uniform_parameter
from gradscope.nn.module import Module
from gradscope.settings import one_of


class _Cell(Module):
    _shown = ("input_size", "hidden_size")
    _gates: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.input_size, self.hidden_size = size("input_size", input_size), size("hidden_size", hidden_size)
        self.bias, rows = bias, self._gates * self.hidden_size
        self.weight_ih = uniform_parameter((rows, self.input_size), hidden_size, device, dtype)
        self.weight_hh = uniform_parameter((rows, self.hidden_size), hidden_size, device, dtype)
        self.bias_ih = uniform_parameter((rows,), hidden_size, device, dtype) if bias else None
        self.bias_hh = uniform_parameter((rows,), hidden_size, device, dtype) if bias else None

    def _checked_state(self, state: Any, from_input: Array) -> Array:
        shape = (*from_input.shape[:-1], self.hidden_size)
        if state is None:
            return module_of(from_input).zeros(shape, from_input.dtype)
        state = floating(state, from_input)
        require_shape("For this input, the hidden state", state, shape)
        return state

    def _projections(self, input: Any, hx: Any) -> tuple[Array, Array, Array]:
        """What the input and the state add to the gates, and the state."""
        from_input = linear(input, self.weight_ih, self.bias_ih)
        state = self._checked_state(hx, from_input)
        return from_input, linear(state, self.weight_hh, self.bias_hh), state

    def _split(self, gates: Array) -> list[Array]:
        return [gates[..., i * self.hidden_size : (i + 1) * self.hidden_size] for i in range(self._gates)]


class RNNCell(_Cell):
    """`h = cell(x, h)`: tanh, or ReLU, of a linear function of both. The state starts at zero if left out."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.nonlinearity = one_of("nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, bias, device, dtype)

    @one_step
    def forward(self, input: Any, hx: Any = None) -> Array:
        from_input, from_state, _ = self._projections(input, hx)
        return (np.tanh if self.nonlinearity == "tanh" else relu)(from_input + from_state)


class GRUCell(_Cell):
    """`h = cell(x, h)`. The weights' rows are the reset, update and new gates, in that order."""

    _gates = 3

    @one_step
    def forward(self, input: Any, hx: Any = None) -> Array:
        from_input, from_state, state = self._projections(input, hx)
        (reset_x, update_x, new_x), (reset_h, update_h, new_h) = self._split(from_input), self._split(from_state)
        new = np.tanh(new_x + sigmoid(reset_x + reset_h) * new_h)
        return new + sigmoid(update_x + update_h) * (state - new)


class LSTMCell(_Cell):
    """`h, c = cell(x, (h, c))`. The weights' rows are the input, forget, cell and output gates, in that order."""

    _gates = 4

    @one_step
    def forward(self, input: Any, hx: tuple[Any, Any] | None = None) -> tuple[Array, Array]:
        if hx is not None and (not isinstance(hx, tuple | list) or len(hx) != 2):
            raise ArgumentTypeError("An LSTM's state is a pair: h, c = cell(x, (h, c)).")
        hidden, memory = hx or (None, None)
        from_input, from_state, _ = self._projections(input, hidden)
        write, forget, candidate, output = self._split(from_input + from_state)
        memory = sigmoid(forget) * self._checked_state(memory, from_input) + sigmoid(write) * np.tanh(candidate)
        return sigmoid(output) * np.tanh(memory), memory
