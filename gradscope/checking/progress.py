"""Telling the caller how far a long check has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

from gradscope.errors import ArgumentTypeError

# Gets the work done, which may be fractional, and the total. Whatever it raises cancels the check.
Progress: TypeAlias = Callable[[float, int], object]
# Gets the fraction of one piece of work that is done.
Tick: TypeAlias = Callable[[float], object]

QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.25


class _StatusLine:
    """A line on stderr, shown only once the check has proved slow. A log file gets ever rarer lines instead."""

    def __init__(self, title: str) -> None:
        self._title, self._text = title, ""
        self._start = time.monotonic()
        self._due = self._start + QUIET_SECONDS

    def __call__(self, done: float, total: int) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        text = f"{self._title}: {done / total:.0%} after {now - self._start:.0f} s. Interrupting is safe."
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            self._due = now + _REDRAW_SECONDS
            self._draw(text)
        else:
            self._due = now + max(now - self._start, _REDRAW_SECONDS)
            print(text, file=sys.stderr, flush=True)

    def _draw(self, text: str, end: str = "") -> None:
        print("\r" + text.ljust(len(self._text)), end=end, file=sys.stderr, flush=True)
        self._text = text

    def erase(self) -> None:
        if self._text:
            self._draw("", end="\r")


@contextlib.contextmanager
def reporting(progress: Progress | None, title: str) -> Iterator[Progress]:
    """The caller's own `progress`, or else a status line that is erased at the end."""
    if progress is not None and not callable(progress):
        raise ArgumentTypeError("progress must be a function of (done, total), or None for a status line.")
    line = _StatusLine(title)
    try:
        yield progress or line
    finally:
        line.erase()


def part(progress: Progress, done: float, total: int) -> Tick:
    """The tick of the piece of work that starts at `done`."""
    return lambda fraction: progress(done + fraction, total)


def share(tick: Tick, done: int, total: int) -> Tick:
    """The tick of one of `total` equal parts of a piece of work."""
    return lambda fraction: tick((done + fraction) / total)
