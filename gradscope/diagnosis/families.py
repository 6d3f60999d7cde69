"""The few facts about ops that their rules cannot tell."""

from gradscope.checking.nodes import STAIRCASES


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SUMS = _names("add subtract")
LAYERS = _names("matmul dot einsum tensordot inner matvec vecmat multi_dot linear conv1d conv2d convolve correlate")
SCALINGS = _names("multiply divide")
# Ops that only move elements about.
MOVES = _names(
    "identity to astype copy positive negative reshape ravel flatten squeeze expand_dims transpose swapaxes moveaxis "
    "matrix_transpose broadcast_to getitem setitem add.at concatenate stack roll pad flip tile repeat "
    "sliding_window_view debug_gradient_identity"
)
TOTALS = _names("sum mean nansum nanmean average")
LINEAR = SUMS | LAYERS | MOVES | TOTALS
STEPS = STAIRCASES
# Flat over part of their range, and linear elsewhere.
SWITCHES = _names("maximum minimum fmax fmin clip clip_min clip_max relu where select")
# They grow with the size of an error, whatever its sign.
DISTANCES = _names("square power float_power multiply absolute fabs sqrt norm vector_norm matrix_norm vdot huber")
EXPONENTIALS = _names("exp exp2 exp10 expm1 sinh cosh")
