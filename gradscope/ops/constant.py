"""Functions that carry no gradient: comparisons, searches, shape queries and array creation."""

import numpy as np

from gradscope.ops.registry import CONSTANT, CREATORS, implements

CONSTANT.update([np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal])
CONSTANT.update([np.isnan, np.isinf, np.isfinite, np.argmax, np.argmin, np.argsort, np.any, np.all, np.allclose])
CREATORS.update([np.zeros, np.ones, np.empty, np.eye, np.arange, np.zeros_like, np.ones_like, np.empty_like])

# These must not read the values, which would cost a copy of an array that is being filled.
implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
