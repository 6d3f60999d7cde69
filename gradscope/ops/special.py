"""The ufuncs of `scipy.special`. Imported when the first one meets a tensor, so that SciPy stays optional."""

import gradscope.ops.special_bessel
import gradscope.ops.special_gamma
import gradscope.ops.special_statistics  # noqa: F401
