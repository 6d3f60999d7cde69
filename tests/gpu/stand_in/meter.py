"""Counts of what costs time on a real device."""

from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Traffic:
    uploads: int = 0
    downloads: int = 0
    downloaded_bytes: int = 0
    # Every download waits, and so does a kernel whose result's size depends on the data.
    waits: int = 0
    kernels: int = 0


_open = []


def count(**amounts):
    for traffic in _open:
        for name, amount in amounts.items():
            setattr(traffic, name, getattr(traffic, name) + amount)


@contextmanager
def measured():
    """The traffic of a block."""
    _open.append(Traffic())
    try:
        yield _open[-1]
    finally:
        _open.pop()
