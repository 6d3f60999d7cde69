"""The ufuncs of `scipy.special`. Imported when the first one meets a tensor, so that SciPy stays optional."""

from scipy import special

from gradscope.ops.registry import define_ufunc

define_ufunc(special.expit, lambda g, out, x: g * out * (1 - out))
