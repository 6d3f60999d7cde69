"""The IPython extension: `%%gradscope`, `%gradscope`, and rich displays for traces and debuggers."""

import ast
import importlib
import inspect
import sys
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import Any

from IPython.core.magic import no_var_expand

from gradscope.autograd.callstack import is_library_file, user_frame
from gradscope.autograd.parameters import named_items
from gradscope.autograd.tensor import Tensor
from gradscope.diagnosis import diagnose
from gradscope.errors import ArgumentTypeError, GraphCutError, UnsupportedError
from gradscope.nn import Module
from gradscope.tracing.context import TracerContext
from gradscope.tracing.replay import trace_after_the_fact
from gradscope.training import GradientDebugger


def _has_widgets(shell: Any) -> bool:
    return hasattr(shell, "kernel")


def _show_trace(shell: Any, t: TracerContext) -> None:
    t.require_nodes()
    if _has_widgets(shell):
        from gradscope.widgets.inspector import show

        show(t)
    else:
        print(t, diagnose(t), sep="\n")


def _show_debugger(debugger: GradientDebugger) -> None:
    from gradscope.widgets.dashboard import show

    show(debugger)


def _name_leaves(t: TracerContext, namespace: dict[str, Any]) -> None:
    """Call parameters what the user's variables, dicts and modules call them."""
    recording = t.recording
    for variable, value in list(namespace.items()):
        is_dict = type(value) is dict and isinstance(next(iter(value.values()), None), Tensor | dict)
        if variable.startswith("_") or not (is_dict or isinstance(value, Tensor | Module)):
            continue
        leaves = [(path, x) for path, x in named_items(value, tied=True) if isinstance(x, Tensor) and x.is_leaf]
        unnamed = {x.id for _, x in leaves if not (x.name or recording.declared.get(x.id) or x.id in recording.aliases)}
        for path, tensor in leaves:
            if tensor.requires_grad and tensor.id in unnamed:
                recording.add_alias(tensor.id, path or variable)


def _run_cell(shell: Any, line: str, cell: str) -> None:
    """Run a cell's body under the cell's own name and line numbers, and display its last expression."""
    __tracebackhide__ = True  # IPython leaves such frames out of a traceback.
    raw = f"%%gradscope {line}\n{cell}"
    source = shell.transform_cell(f"# {raw}")
    # Not `execution_count`, which newer versions of IPython advance before the cell runs and older ones after.
    filename = shell.compile.cache(source, len(shell.history_manager.input_hist_raw) - 1, raw_code=raw)
    if compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT).co_flags & inspect.CO_COROUTINE:
        raise UnsupportedError(
            "%%gradscope cannot run a cell with a top-level await, so none of it ran. Drop the magic, put the code "
            "inside `with gs.trace(params) as t:`, where await works, and end the cell with `t`."
        )
    statements = ast.parse(source, filename).body
    shown = bool(statements) and isinstance(statements[-1], ast.Expr) and not cell.rstrip().endswith(";")
    last = [statements.pop()] if shown else []
    for tree, mode in ((ast.Module(statements, []), "exec"), (ast.Interactive(last), "single")):
        exec(compile(tree, filename, mode), shell.user_global_ns, shell.user_ns)


def _present(shell: Any, t: TracerContext) -> None:
    _name_leaves(t, shell.user_ns)
    shell.user_ns["_trace"] = t
    _show_trace(shell, t)


def _trace_cell(shell: Any, line: str, cell: str) -> None:
    __tracebackhide__ = True
    t = TracerContext(shell.ev(line) if line.strip() else None)
    try:
        with t:
            _run_cell(shell, line, cell)
    except Exception:
        if t.ops:
            _present(shell, t)
        raise
    _present(shell, t)


def _inspect_latest(shell: Any, line: str) -> None:
    root = shell.ev(line) if line.strip() else None
    if line.strip() and not isinstance(root, Tensor | TracerContext):
        raise ArgumentTypeError(f"%gradscope takes a tensor such as the loss, not {type(root).__name__}.")
    _present(shell, root if isinstance(root, TracerContext) else trace_after_the_fact(root))


def _show_cause(
    shell: Any, kind: type[BaseException], error: BaseException, traceback: TracebackType, tb_offset: int | None = None
) -> None:
    """NumPy wraps our refusal of `buffer[i] = t` in a ValueError about sequences. Show ours, at the user's line."""
    if isinstance(error.__cause__, GraphCutError):
        kind, error = GraphCutError, GraphCutError(*error.__cause__.args).with_traceback(traceback)
    shell.showtraceback((kind, error, traceback), tb_offset=tb_offset)


class _WarningsAtUserLines:
    """Shows NumPy's warnings about ops on tensors at the user's line, as they are for plain arrays."""

    def __init__(self, show: Callable[..., None]) -> None:
        self.show = show

    def __call__(self, message: Any, category: type[Warning], filename: str, *place: Any, **options: Any) -> None:
        frame = user_frame(sys._getframe(2))
        if category is not RuntimeWarning or not is_library_file[filename] or frame.f_back is None:
            return self.show(message, category, filename, *place, **options)
        registry = frame.f_globals.setdefault("__warningregistry__", {})
        module = str(frame.f_globals.get("__name__"))
        return warnings.warn_explicit(message, category, frame.f_code.co_filename, frame.f_lineno, module, registry)


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext gradscope`."""

    def gradscope(line: str, cell: str | None = None) -> None:
        """Debug gradients. The trace is left in `_trace`.

        %%gradscope [params]   Trace the cell and show the inspector, also when the cell raises.
        %gradscope [tensor]    Inspect the latest backward pass, or one from `tensor`, after the fact.
        """
        __tracebackhide__ = True
        if cell is None:
            _inspect_latest(shell, line)
        else:
            _trace_cell(shell, line, cell)

    # Braces in the line are a dict of parameters, not variables to expand.
    shell.register_magic_function(no_var_expand(gradscope), "line_cell")
    if not isinstance(warnings.showwarning, _WarningsAtUserLines):
        warnings.showwarning = _WarningsAtUserLines(warnings.showwarning)
        # All ops share a few lines of the engine, where Python would show only the first warning.
        warnings.filterwarnings("always", category=RuntimeWarning, module=r"gradscope\.", append=True)
    if not shell.custom_exceptions:
        shell.set_custom_exc((ValueError,), _show_cause)
    if _has_widgets(shell):
        # Importing the widgets takes over half a second, which is better spent now than before the first picture.
        importlib.import_module("gradscope.widgets.inspector")
        formatter = shell.display_formatter.ipython_display_formatter
        formatter.for_type(TracerContext, lambda t: _show_trace(shell, t))
        formatter.for_type(GradientDebugger, _show_debugger)
