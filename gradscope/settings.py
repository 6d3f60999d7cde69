"""Checks of the numbers that users pass as settings."""

import numbers
from collections.abc import Callable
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


def checked_count(name: str, value: Any, *, least: int = 0) -> int:
    return int(checked_number(name, value, f"a whole number from {least} up", lambda x: x >= least and x.is_integer()))
