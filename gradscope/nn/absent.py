"""Names that a PyTorch user will look for and not find, each with what to write in its place."""

from collections.abc import Callable
from typing import NoReturn

from gradscope.errors import UnsupportedAttributeError

_INSTEAD = {
    **{name: f"a loop over nn.{name}Cell" for name in ("RNN", "GRU", "LSTM")},
    "ParameterList": "a plain list, in which a module finds its parameters",
    "ParameterDict": "a plain dict, in which a module finds its parameters",
    "utils": "gs.GradientClipper(gs.GlobalNorm(max_norm)).clip(model) for clip_grad_norm_",
    "one_hot": "np.eye(classes)[labels]",
    "pad": "np.pad",
    "normalize": "x / np.linalg.norm(x, axis=1, keepdims=True)",
    "smooth_l1_loss": "huber_loss",
    "SmoothL1Loss": "nn.HuberLoss",
    "lr_scheduler": "optimizer.lr = value, before each step",
}


def explaining_absence(module: str, otherwise: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for `module`."""

    def refuse(name: str) -> NoReturn:
        raise UnsupportedAttributeError(f"{module} has no {name}. Use {_INSTEAD.get(name, otherwise)}.")

    return refuse
