"""Optimizers with PyTorch's names, defaults and arithmetic."""

import difflib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

from gradscope import display
from gradscope.autograd.handle import node_of
from gradscope.autograd.leaves import owner_of
from gradscope.autograd.mode import changed_mode
from gradscope.autograd.parameters import named_tensors
from gradscope.autograd.tensor import Tensor
from gradscope.backend import Array, copy_of, is_array, to_device, to_host
from gradscope.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from gradscope.nn.absent import explaining_absence
from gradscope.nn.arguments import require_shape
from gradscope.nn.module import clear_gradients
from gradscope.nn.parameter import assign, is_parameter
from gradscope.settings import checked_number, fraction, non_negative

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
__getattr__ = explaining_absence("gs.optim", "SGD, Adam or AdamW, or subclass Optimizer and write step()")

Group: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]


def _betas(name: str, value: Any) -> tuple[float, ...]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ArgumentTypeError(f"{name} must be a pair, such as (0.9, 0.999).")
    return tuple(checked_number(f"Each of {name}", beta, "from 0 to below 1", lambda x: 0 <= x < 1) for beta in value)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("lr", "momentum", "weight_decay", "eps"), non_negative),
    "dampening": fraction,
    "betas": _betas,
}


def _is_group(x: object) -> bool:
    return isinstance(x, Mapping) and "params" in x


def _checked(group: Group) -> Group:
    """A group with its settings as Python numbers, which keep float32 in float32."""
    if group.get("nesterov") and (not group["momentum"] or group["dampening"]):
        raise ArgumentError("nesterov=True needs a momentum above 0 and no dampening.")
    return {key: _CHECKS[key](key, value) if key in _CHECKS else value for key, value in group.items()}


def _working(x: Array) -> Array:
    """`x` in the form in which updates are computed: float16 would lose `eps`, and the squares of small gradients."""
    if x.dtype.kind == "c":
        return np.stack([x.real, x.imag], axis=-1)
    x = x.astype(np.float32) if x.dtype == np.float16 else x
    # In-place arithmetic needs an array, and results with no axes are scalars.
    return x if x.ndim else x.reshape(1)


def _restored(x: Array, like: Tensor) -> Array:
    return x[..., 0] + 1j * x[..., 1] if like.dtype.kind == "c" else x.reshape(like.shape)


class Optimizer:
    """Updates parameters from their `.grad`.

    `params` is a module, a dict or any iterable of tensors, or a list of groups: dicts with "params" and their own
    settings. A parameter with no gradient is skipped, and one that is listed twice is updated once.
    """

    def __init__(self, params: Any, defaults: Group) -> None:
        self.defaults = _checked(defaults)
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        if isinstance(params, Iterable) and not isinstance(params, Mapping | Tensor) and not is_array(params):
            params = list(params)
        if isinstance(params, Mapping) and _is_group(params) and params.keys() & defaults.keys():
            params = [params]
        grouped = isinstance(params, list) and any(map(_is_group, params))
        for group in params if grouped else [{"params": params}]:
            self.add_param_group(group)
        if not any(map(is_parameter, self._parameters())):
            raise ArgumentError(
                "The optimizer got no parameters. Tensors need requires_grad=True, and an iterator such as "
                ".parameters() serves only once."
            )

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add parameters, given under "params", with settings of their own."""
        if not _is_group(param_group):
            raise ArgumentTypeError('Each group is a dict such as {"params": tensors, "lr": 0.1}. Wrap the rest too.')
        self._refuse_misspelt(param_group)
        named, known = named_tensors(param_group["params"]), {parameter.id for parameter in self._parameters()}
        for position, (name, parameter) in enumerate(named):
            if not parameter.is_leaf:
                raise ArgumentError(
                    f"Parameter {name or position!r} is not a leaf, so it would never change. "
                    "Pass what gs.tensor(array, requires_grad=True) gave, and not something computed from it."
                )
            if parameter.id in known:
                raise ArgumentError(f"Parameter {name or position!r} is in two groups. Keep it in one.")
        self.param_groups.append(_checked({**self.defaults, **param_group, "params": [p for _, p in named]}))

    def _refuse_misspelt(self, group: Mapping[str, Any]) -> None:
        """A group may carry notes of the user's own, but not a setting that would silently have no effect."""
        for key in group.keys() - self.defaults.keys():
            near = ["lr"] if key == "learning_rate" else difflib.get_close_matches(str(key), self.defaults, cutoff=0.85)
            if near:
                raise ArgumentError(f"{type(self).__name__} has no setting {key!r}. Did you mean {near[0]!r}?")

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's."""
        return float(self.param_groups[0]["lr"])

    @lr.setter
    def lr(self, lr: float) -> None:
        for group in self.param_groups:
            group["lr"] = non_negative("lr", lr)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set each parameter's `.grad` to None, or else to zeros."""
        clear_gradients(self._parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. `closure`, if given, is called first and its loss returned."""
        loss = None
        if closure is not None:
            with changed_mode(grad_enabled=True):
                loss = closure()
        for group in list(map(_checked, self.param_groups)):
            for parameter in group["params"]:
                if (owner := owner_of(parameter._node)) and (grad := owner.grad) is not None:
                    value, grad = _working(node_of(parameter).value), _working(grad)
                    state = self.state[parameter]
                    updated = self._updated(value, -grad if group.get("maximize") else grad, state, group)
                    assign(parameter, _restored(updated, parameter))
        return loss

    def _updated(self, value: Array, grad: Array, state: State, group: Group) -> Array:
        """A new array of a parameter's next values. This may change `state`, and neither `value` nor `grad`."""
        raise UnsupportedError(f"{type(self).__name__} has no update rule. Use SGD, Adam or AdamW, or write step().")

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and running averages, with parameters as their positions."""
        positions = {parameter.id: i for i, parameter in enumerate(self._parameters())}
        return {
            "state": {
                positions[p.id]: {name: np.array(to_host(x)) if is_array(x) else x for name, x in state.items()}
                for p, state in self.state.items()
                if state
            },
            "param_groups": [{**g, "params": [positions[p.id] for p in g["params"]]} for g in self.param_groups],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict()`. Nothing changes unless all of it fits."""
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= state_dict.keys():
            raise ArgumentError('An optimizer\'s state dict has the keys "state" and "param_groups".')
        saved, parameters = state_dict["param_groups"], self._parameters()
        if [len(group["params"]) for group in saved] != [len(group["params"]) for group in self.param_groups]:
            raise ArgumentError("The state dict has other numbers of groups or parameters than this optimizer.")
        if not all(self.defaults.keys() <= group.keys() for group in saved):
            raise ArgumentError(f"The state dict is from another kind of optimizer than {type(self).__name__}.")
        groups = [_checked({**new, "params": old["params"]}) for new, old in zip(saved, self.param_groups, strict=True)]
        states = {
            parameter: {name: _loaded(name, x, parameter) for name, x in state_dict["state"].get(i, {}).items()}
            for i, parameter in enumerate(parameters)
        }
        self.param_groups, self.state = groups, defaultdict(dict, states)

    def _summaries(self) -> list[tuple[str, str]]:
        return [
            (display.count(len(group["params"]), "tensor"), ", ".join(f"{key}={group[key]}" for key in self.defaults))
            for group in self.param_groups
        ]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join(map(', '.join, self._summaries()))})"

    def _repr_html_(self) -> str:
        return display.table((type(self).__name__, "settings"), self._summaries())


def _loaded(name: str, saved: Any, parameter: Tensor) -> Any:
    if name == "step":
        return int(saved)
    like = _working(node_of(parameter).value)
    values = copy_of(to_device(saved, parameter.device)).astype(like.dtype)
    require_shape(f"The state dict's {name}", values, like.shape, parameter.shape)
    return values.reshape(like.shape)


class SGD(Optimizer):
    """Gradient descent, with momentum if asked.

    >>> import gradscope as gs
    >>> w = gs.tensor(1.0, requires_grad=True)
    >>> optimizer = gs.optim.SGD([w], lr=0.25)
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w.item()
    0.5
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "nesterov": nesterov, "maximize": maximize})

    def _updated(self, value: Array, grad: Array, state: State, group: Group) -> Array:
        momentum, dampening = group["momentum"], group["dampening"]
        if group["weight_decay"]:
            grad = grad + group["weight_decay"] * value
        if momentum:
            velocity = state.get("momentum_buffer")
            if velocity is None:
                velocity = state["momentum_buffer"] = grad.copy()
            else:
                velocity *= momentum
                velocity += grad * (1 - dampening) if dampening else grad
            grad = grad + momentum * velocity if group["nesterov"] else velocity
        updated = grad * -group["lr"]
        updated += value
        return updated


class Adam(Optimizer):
    """Steps along the gradient's moving mean, divided by its moving root mean square."""

    # Whether weight decay shrinks the weights directly, and not through the gradient.
    _decoupled: ClassVar[bool] = False

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "amsgrad": amsgrad, "maximize": maximize})

    def _updated(self, value: Array, grad: Array, state: State, group: Group) -> Array:
        lr, decay, (beta1, beta2) = group["lr"], group["weight_decay"], group["betas"]
        if not state:
            state.update(step=0, exp_avg=np.zeros_like(value), exp_avg_sq=np.zeros_like(value))
        step = state["step"] = state["step"] + 1
        if decay and not self._decoupled:
            grad = grad + decay * value
        mean, square = state["exp_avg"], state["exp_avg_sq"]
        # One new array serves each stage in turn, and ends as the result.
        work = grad * (1 - beta1)
        mean *= beta1
        mean += work
        work *= (1 - beta2) / (1 - beta1)
        work *= grad
        square *= beta2
        square += work
        if group["amsgrad"]:
            square = state["max_exp_avg_sq"] = np.maximum(state.get("max_exp_avg_sq", 0), square)
        correction = math.sqrt(1 - beta2**step)
        np.sqrt(square, out=work)
        work += group["eps"] * correction
        np.divide(mean, work, out=work)
        work *= -lr * correction / (1 - beta1**step)
        work += value * (1 - lr * decay) if decay and self._decoupled else value
        return work


class AdamW(Adam):
    """Adam, with a weight decay that shrinks the weights directly."""

    _decoupled = True

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)
