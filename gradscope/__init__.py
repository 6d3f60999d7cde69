"""gradscope: a gradient debugger for plain NumPy code."""

import importlib
from typing import TYPE_CHECKING, Any

from gradscope.autograd.custom import custom_op
from gradscope.autograd.mode import no_grad, scope
from gradscope.autograd.tensor import Tensor, tensor, to_numpy
from gradscope.backend import get_device, set_device
from gradscope.errors import GradscopeError

if TYPE_CHECKING:
    from gradscope import nn, optim
    from gradscope.autograd.functional import grad, hessian, hvp, jacobian, value_and_grad
    from gradscope.checking import GradCheckConfig, GradCheckResult, check_nodes, gradcheck
    from gradscope.clipping.adaptive import Adaptive, AutoClip, ZClip
    from gradscope.clipping.clipper import ClippingResult, GradientClipper
    from gradscope.clipping.strategies import GlobalNorm, PerTensorNorm, UnitwiseClip, ValueClip
    from gradscope.diagnosis import Finding, Report, diagnose
    from gradscope.magic import load_ipython_extension
    from gradscope.nn.random import manual_seed
    from gradscope.plots.flow import plot_flow
    from gradscope.plots.graph import plot_graph
    from gradscope.plots.history import plot_history
    from gradscope.storage import load, save
    from gradscope.tracing.context import Node, TracerContext, trace
    from gradscope.tracing.replay import replay
    from gradscope.tracing.watch import watch
    from gradscope.training import GradientDebugger, GradientError
    from gradscope.widgets.export import export_html
    from gradscope.widgets.inspector import inspect

__version__ = "0.1.0"

# Everything beyond the engine is imported on first use, so that `import gradscope` costs little more than NumPy.
_LAZY = {
    "autograd.functional": "grad hessian hvp jacobian value_and_grad",
    "checking": "GradCheckConfig GradCheckResult check_nodes gradcheck",
    "clipping.adaptive": "Adaptive AutoClip ZClip",
    "clipping.clipper": "ClippingResult GradientClipper",
    "clipping.strategies": "GlobalNorm PerTensorNorm UnitwiseClip ValueClip",
    "diagnosis": "Finding Report diagnose",
    "magic": "load_ipython_extension",
    "nn.random": "manual_seed",
    "plots.flow": "plot_flow",
    "plots.graph": "plot_graph",
    "plots.history": "plot_history",
    "storage": "load save",
    "tracing.context": "Node TracerContext trace",
    "tracing.replay": "replay",
    "tracing.watch": "watch",
    "training": "GradientDebugger GradientError",
    "widgets.export": "export_html",
    "widgets.inspector": "inspect",
}
_MODULE_OF = {name: module for module, names in _LAZY.items() for name in names.split()}

__all__ = [
    "Adaptive", "AutoClip", "ClippingResult", "Finding", "GlobalNorm", "GradCheckConfig", "GradCheckResult",
    "GradientClipper", "GradientDebugger", "GradientError", "GradscopeError", "Node", "PerTensorNorm", "Report",
    "Tensor", "TracerContext", "UnitwiseClip", "ValueClip", "ZClip", "check_nodes", "custom_op", "diagnose",
    "export_html", "get_device", "grad", "gradcheck", "hessian", "hvp", "inspect", "jacobian", "load",
    "load_ipython_extension", "manual_seed", "nn", "no_grad", "optim", "plot_flow", "plot_graph", "plot_history",
    "replay", "save", "scope", "set_device", "tensor", "to_numpy", "trace", "value_and_grad", "watch",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in ("nn", "optim"):
        return importlib.import_module(f"gradscope.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gradscope' has no attribute {name!r}")
    found = globals()[name] = getattr(importlib.import_module(f"gradscope.{_MODULE_OF[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
