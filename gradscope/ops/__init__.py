"""Ops and their derivative rules, a file per family. Arrays in, arrays out: nothing here knows of Tensor."""

from gradscope.ops import constant, elementwise, products, reductions, regions, shapes, sources

__all__ = ["constant", "elementwise", "products", "reductions", "regions", "shapes", "sources"]
