"""Closing a widget when the notebook cell that made it is run again."""

import weakref
from typing import Any

from IPython.core.getipython import get_ipython

_cell_of: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def _close_earlier(info: Any) -> None:
    for widget, cell in list(_cell_of.items()):
        if cell == info.cell_id:
            del _cell_of[widget]
            widget.close()


def close_on_rerun(widget: Any) -> None:
    """Running a cell again removes its output, but the kernel would keep the widget and all that it holds."""
    shell: Any = get_ipython()
    if hasattr(shell, "kernel") and (cell := shell.get_parent().get("metadata", {}).get("cellId")):
        _cell_of[widget] = cell
        shell.events.register("pre_run_cell", _close_earlier)
