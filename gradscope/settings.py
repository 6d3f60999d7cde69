"""Checks of the numbers and choices that users pass as settings."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from gradscope.backend import is_array
from gradscope.errors import ArgumentError, ArgumentTypeError


def checked_number(name: str, value: Any, wanted: str, allowed: Callable[[float], bool]) -> float:
    """A setting as a Python float, which keeps float32 gradients in float32."""
    if is_array(value) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be {wanted}, not a {type(value).__name__}.")
    if not allowed(float(value)):
        raise ArgumentError(f"{name} must be {wanted}, not {value}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    return checked_number(name, value, "a positive number", lambda x: x > 0)


def one_of(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}.")
    return value


def fraction(name: str, value: Any) -> float:
    return checked_number(name, value, "a number from 0 to 1", lambda x: 0 <= x <= 1)


def non_negative(name: str, value: Any) -> float:
    return checked_number(name, value, "a finite number from 0 up", lambda x: 0 <= x < math.inf)


def finite(name: str, value: Any) -> float:
    return checked_number(name, value, "a finite number", math.isfinite)


def checked_count(name: str, value: Any, *, least: int = 0) -> int:
    return int(checked_number(name, value, f"a whole number from {least} up", lambda x: x >= least and x.is_integer()))
