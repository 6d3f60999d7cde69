"""The scales that colour a graph. All are safe for colour-blind readers, and legible on light and on dark."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradscope.display import number

# Violet to green, ever lighter as viridis is, and blue through grey to orange.
SEQUENTIAL = ("#7a45b8", "#4a64d0", "#278fbd", "#1cae96", "#84c940")
NEUTRAL = "#aab0ba"
DIVERGING = ("#2b6fd0", "#78a7dd", NEUTRAL, "#eba55c", "#dd6a0b")
NON_FINITE = "#e0315b"
VERDICTS = {"pass": "#1b9e8a", "inconclusive": "#e5a50a", "fail": NON_FINITE}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def power_of_ten(exponent: int) -> str:
    return {-1: "0.1", 0: "1", 1: "10"}.get(exponent) or f"10{str(exponent).translate(_SUPERSCRIPTS)}"


def brief(x: float) -> str:
    """A number in about six characters."""
    if x == 0 or not math.isfinite(x):
        return number(abs(x) if x == 0 else x)
    if 0.01 <= abs(x) < 999.5:
        return f"{x:.2g}" if abs(x) < 10 else f"{x:.0f}"
    mantissa, exponent = f"{x:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def decades(positive: np.ndarray[Any, Any]) -> tuple[int, int]:
    """The powers of ten around some positive numbers, at least one apart."""
    if not positive.size:
        return -1, 1
    low = math.floor(math.log10(positive.min()))
    return low, max(low + 1, math.ceil(math.log10(positive.max())))


def power_ticks(low: int, high: int) -> range:
    """About five evenly spaced exponents from `low` to `high`."""
    stride = math.ceil((high - low) / 5)
    return range(math.ceil(low / stride) * stride, high + 1, stride)


@dataclass(frozen=True)
class Scale:
    """From numbers to colours. With `log`, `low` and `high` are powers of ten."""

    title: str
    stops: tuple[str, ...]
    low: int
    high: int
    log: bool = True

    def colour(self, x: float) -> str:
        if not math.isfinite(x):
            return NON_FINITE
        level = x
        if self.log:
            level = math.log10(x) if x > 0 else self.low
        along = min(max((level - self.low) / (self.high - self.low), 0), 1) * (len(self.stops) - 1)
        index = min(int(along), len(self.stops) - 2)
        pairs = zip(*(bytes.fromhex(stop[1:]) for stop in self.stops[index : index + 2]), strict=True)
        return "#" + bytes(round(a + (b - a) * (along - index)) for a, b in pairs).hex()

    def legend(self) -> dict[str, Any]:
        low, high = (power_of_ten(end) if self.log else f"{end:.0%}" for end in (self.low, self.high))
        return {"title": self.title, "stops": self.stops, "low": low, "high": high}
