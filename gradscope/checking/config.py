"""The settings of a check."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gradscope.errors import ArgumentError, ArgumentTypeError
from gradscope.settings import checked_count, checked_number


@dataclass(frozen=True)
class GradCheckConfig:
    """How gradients are compared with finite differences.

    An element passes when `|analytic - numeric| <= atol + rtol * |analytic|`. The step `eps` is relative to the input's
    scale, and `atol` shrinks with the gradient's scale below 1. `max_elements` elements of each input are sampled (None
    for all), and random directions cover the others. `seed=None` draws afresh.

    >>> GradCheckConfig.fast(seed=7)
    GradCheckConfig(eps=1e-06, rtol=0.001, atol=1e-05, double_precision=True, max_elements=0, seed=7)
    """

    eps: float = 1e-6
    rtol: float = 1e-3
    atol: float = 1e-5
    double_precision: bool = True
    max_elements: int | None = 100
    seed: int | None = 42

    def __post_init__(self) -> None:
        if not isinstance(self.double_precision, bool | np.bool):
            raise ArgumentTypeError(f"double_precision must be True or False, not {self.double_precision!r}.")
        if self.seed is not None and (isinstance(self.seed, bool) or not isinstance(self.seed, numbers.Integral)):
            raise ArgumentTypeError(f"seed must be a whole number or None, not {type(self.seed).__name__}.")
        if self.seed is not None and self.seed < 0:
            raise ArgumentError(f"seed must be 0 or more, not {self.seed}.")
        plain = {
            "eps": checked_number("eps", self.eps, "a number between 0 and 1", lambda x: 0 < x < 1),
            "rtol": _tolerance("rtol", self.rtol),
            "atol": _tolerance("atol", self.atol),
            "double_precision": bool(self.double_precision),
            "max_elements": None if self.max_elements is None else checked_count("max_elements", self.max_elements),
            "seed": None if self.seed is None else int(self.seed),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @classmethod
    def fast(cls, **changes: Any) -> Self:
        """Random directions only: a few evaluations, whatever the size."""
        return cls(**{"max_elements": 0, **changes})

    @classmethod
    def precise(cls, **changes: Any) -> Self:
        """Every element, with tighter tolerances."""
        return cls(**{"max_elements": None, "rtol": 1e-5, "atol": 1e-7, **changes})


def _tolerance(name: str, value: Any) -> float:
    return checked_number(name, value, "a finite number, 0 or more", lambda x: 0 <= x < math.inf)


_DEFAULT = GradCheckConfig()


def config_or_default(config: GradCheckConfig | None) -> GradCheckConfig:
    if config is not None and not isinstance(config, GradCheckConfig):
        raise ArgumentTypeError(
            f"config must be a gs.GradCheckConfig, such as gs.GradCheckConfig.fast(), not {type(config).__name__}. "
            "Several inputs or nodes go together in one tuple."
        )
    return config or _DEFAULT
