"""Writes numpy-support.md from the registry. Run it as `python -m docs.numpy_support`."""

from pathlib import Path

import numpy as np
import scipy.special
from numpy.testing import overrides

import gradscope.ops.special  # noqa: F401
from gradscope.ops.host import via_host
from gradscope.ops.reductions import REDUCTIONS
from gradscope.ops.registry import CONSTANT, CREATORS, FUNCTIONS, OPS, UFUNCS

PAGE = Path(__file__).with_name("numpy-support.md")
NUMPY_VERSION = ".".join(np.__version__.split(".")[:2])
NAMESPACES = {
    "np": np,
    "np.linalg": np.linalg,
    "np.fft": np.fft,
    "np.emath": np.emath,
    "np.lib.stride_tricks": np.lib.stride_tricks,
    "scipy.special": scipy.special,
}
GPU_COLUMN = "On a GPU, computed on the host"
# The functions of which only some uses go there. The registry tells the others.
PARTLY_ON_HOST = {
    "cov": "with weights",
    "pad": "other than with one constant, the edge, a wrap or a mirror",
    "polyfit": "its coefficients",
    **dict.fromkeys(["digamma", "i1", "i1e", "j1"], "its gradient"),
}
UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")

TEMPLATE = """\
# NumPy support

Every NumPy function that a tensor can intercept is differentiable, constant, a creator or refused by name. This page
is written from gradscope's registry, for NumPy {version}, by `python -m docs.numpy_support`.

## Differentiable

These take NumPy's own arguments, and give NumPy's values and dtypes. Each differentiates to any order, in float16,
float32, float64 and complex numbers wherever NumPy computes in them. A keyword that gradscope cannot serve is an error
that names it.

All of them work on a [GPU](gpu.md). The last column has those that CuPy lacks or answers otherwise, which cost a transfer
each way. So do the functions of `scipy.special` on complex numbers.

{differentiable}

### Ufunc methods

{methods}

### Kinks and special values

| Case | Gradient |
| --- | --- |
| Ties in `max`, `maximum`, `clip`, `sort`, `median`, `quantile` and their kin | Split evenly. `maximum.accumulate` and `maximum.at` split each pair in turn. |
| A value that `maximum`, `clip`, `max` or `where` does not choose | Exactly 0, even if the upstream gradient is infinite. |
| A NaN that decides `max`, `maximum`, `clip` or `median` | The NaN gets the gradient. |
| A NaN that a `nan*` function, `fmax` or `fmin` skips | 0 |
| `abs`, `sign` and `angle` at 0, `hypot(0, 0)`, `linalg.norm(0)`, `std` of equal values | 0 |
| `floor`, `ceil`, `round`, `rint`, `trunc`, `fix`, `floor_divide`, the `sign` of a real number | 0, from a recorded node, so that `gs.diagnose` can point to it. |
| `prod` and `cumprod` with zeros, `sinc(0)`, `x ** 0` and `x ** 2.0` at 0, `logaddexp` of huge or equal infinite values | The finite value that the mathematics gives, at second order too. |
| `sqrt(0)`, `log(0)`, `arctan2(0, 0)`, a NaN in the branch that `where` does not take | Infinite or NaN, which `gs.diagnose` explains. |
| The shape of `gammainc`, `gammaincc` and `betainc`, and the order of `jv`, `yv`, `iv`, `kv`, `ive` and `kve` | A central difference of order 8, in double precision. |
| The `weights` of a quantile, the `discont` of `unwrap` | None: they only choose. |
| The integer order of `yn` | Refused by name. |

```python
import numpy as np
import gradscope as gs

x = gs.tensor([2.0, 0.0, 2.0], requires_grad=True)
(np.max(x) + np.prod(x)).backward()
assert x.grad.tolist() == [0.5, 4.0, 0.5]
```

NumPy {version} computes `power.reduce` and `arctan2.reduce` along the last axis from the first and last elements alone.
On tensors they fold every element, as `accumulate` does.

## Constant

These carry no gradient, and return plain arrays and numbers.

{constant}

## Creators

Given a tensor as `like=` or as the prototype, these return a tensor that can be written into. So do `array`,
`asarray`, `full` and `full_like`, which keep the gradient of the values that they are given.

{creators}

## Refused

These run on the plain values when no argument needs a gradient. Otherwise they raise an error that names the function:
give it a rule with `gs.custom_op`, or pass `t.detach()`. So do the other ufuncs of `scipy.special`.

{refused}

Functions that NumPy does not let a tensor intercept, such as `np.vectorize`, `ndarray.dot` and
`scipy.special.logsumexp`, convert their arguments to arrays. That raises an error for a tensor that needs a gradient.
"""  # noqa: E501 (a Markdown table has a row per line)


def support(function):
    """How a tensor serves `function`."""
    if function in CONSTANT:
        return "constant"
    if function in UFUNCS or function in FUNCTIONS:
        return "differentiable"
    return "creators" if function in CREATORS else "refused"


def interceptable(namespace):
    """The public functions of a namespace that dispatch to tensors, by name."""
    known = overrides.get_overridable_numpy_array_functions() | CREATORS
    public = {name: getattr(namespace, name) for name in sorted(vars(namespace)) if not name.startswith("_")}
    return {name: f for name, f in public.items() if isinstance(f, np.ufunc) or (callable(f) and f in known)}


def runs_on_host(op):
    return op is not None and getattr(op.forward, "func", None) is via_host


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def hosted(names, functions):
    whole = [f"`{name}`" for name in names if runs_on_host(UFUNCS.get(functions[name]) or OPS.get(name))]
    return ", ".join(whole + [f"`{name}` ({PARTLY_ON_HOST[name]})" for name in names if name in PARTLY_ON_HOST])


def method_runs_on_host(ufunc, method):
    # A ufunc with no reduction of its own is reduced by way of its `accumulate`.
    is_folded = method in ("reduce", "reduceat") and ufunc not in REDUCTIONS
    return is_folded or runs_on_host(OPS.get(f"{ufunc.__name__}.{method}"))


def functions_table(status):
    rows = []
    for prefix, namespace in NAMESPACES.items():
        functions = {name: f for name, f in interceptable(namespace).items() if support(f) == status}
        groups = {
            f"`{prefix}`, ufuncs": [name for name, f in functions.items() if isinstance(f, np.ufunc)],
            f"`{prefix}`": [name for name, f in functions.items() if not isinstance(f, np.ufunc)],
        }
        if status != "refused" or namespace is not scipy.special:
            rows += [(group, listed(names), hosted(names, functions)) for group, names in groups.items() if names]
    header = ("Namespace", "Functions", GPU_COLUMN)[: 3 if status == "differentiable" else 2]
    return table(header, [row[: len(header)] for row in rows])


def methods_table():
    ufuncs = sorted({f for f in interceptable(np).values() if f in UFUNCS}, key=lambda f: f.__name__)
    by_methods = {}
    for ufunc in ufuncs:
        methods = tuple(method for method in UFUNC_METHODS if (ufunc, method) in FUNCTIONS)
        on_host = tuple(method for method in methods if method_runs_on_host(ufunc, method))
        by_methods.setdefault((methods, on_host), []).append(ufunc.__name__)
    rows = [(listed(methods), listed(names), listed(on_host)) for (methods, on_host), names in by_methods.items()]
    return table(("Methods", "Ufuncs", GPU_COLUMN), [row for row in rows if row[0]])


def page():
    tables = {status: functions_table(status) for status in ("differentiable", "constant", "creators", "refused")}
    return TEMPLATE.format(version=NUMPY_VERSION, methods=methods_table(), **tables)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
