"""The one random generator behind initial weights and dropout."""

import numpy as np

from gradscope.settings import checked_count

_generator = np.random.default_rng()


def generator() -> np.random.Generator:
    return _generator


def manual_seed(seed: int) -> np.random.Generator:
    """Make the initial weights and dropout masks of `gs.nn` repeatable, and return the generator that draws them.

    The numbers are the same on every device. They are not PyTorch's, and NumPy's global generator is left alone.
    """
    global _generator
    # The check's own result has passed through a float, which rounds a 64-bit seed.
    checked_count("seed", seed)
    _generator = np.random.default_rng(int(seed))
    return _generator
