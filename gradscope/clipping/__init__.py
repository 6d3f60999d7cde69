"""Gradient clipping: the strategies, and the clipper that applies them."""
