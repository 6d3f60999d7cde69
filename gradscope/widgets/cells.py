"""Closing a widget when the notebook cell that made it is run again."""

import weakref
from typing import Any

from IPython.core.getipython import get_ipython

# For each widget, the id of its cell and, weakly, what it shows.
_origins: weakref.WeakKeyDictionary[Any, tuple[str, weakref.ref[Any]]] = weakref.WeakKeyDictionary()


def _forget_result(shell: Any, result: object) -> None:
    """IPython keeps every cell's result in `Out`, `_7` and the like, long after the notebook has dropped it."""
    history = shell.user_ns["Out"]
    for n in [n for n, kept in history.items() if kept is result]:
        del history[n]
        shell.drop_by_id({f"_{n}": result})
    for name in ("_", "__", "___"):
        if getattr(shell.displayhook, name) is result is shell.user_ns.get(name):
            setattr(shell.displayhook, name, "")
            shell.push({name: ""}, interactive=False)


def _close_earlier(info: Any) -> None:
    for widget, (cell, shown) in list(_origins.items()):
        if cell == info.cell_id:
            del _origins[widget]
            if (result := shown()) is not None:
                _forget_result(get_ipython(), result)
            widget.close()


def close_on_rerun(widget: Any, shown: object = None) -> None:
    """Running a cell again removes its output, but the kernel would keep the widget and the object that it shows."""
    shell: Any = get_ipython()
    if hasattr(shell, "kernel") and (cell := shell.get_parent().get("metadata", {}).get("cellId")):
        _origins[widget] = cell, weakref.ref(widget if shown is None else shown)
        shell.events.register("pre_run_cell", _close_earlier)
