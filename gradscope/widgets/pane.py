"""The widget that shows one pane of the inspector, and the helpers for ipywidgets' own."""

from collections.abc import Callable, Iterator
from typing import Any

import anywidget
import ipywidgets
import traitlets

from gradscope.widgets.assets import script, stylesheet


class Pane(anywidget.AnyWidget):
    """One of the `PANES` of static/panes.js. It gets plain data, and sends the user's actions to `act`."""

    _esm = script("widget.js")
    _css = stylesheet("inspector.css", "graph.css")

    kind = traitlets.Unicode().tag(sync=True)
    # What is drawn; what is marked on it, which changes more often; and what the graph's search looks through.
    data = traitlets.Any().tag(sync=True)
    marks = traitlets.Any().tag(sync=True)
    index = traitlets.Any().tag(sync=True)
    # A slider's action. While the kernel is busy the page keeps only a trait's latest value, so stale ones never queue.
    dragged = traitlets.Any().tag(sync=True)

    def __init__(self, kind: str, act: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(kind=kind)
        self.on_msg(lambda _, action, __: act(action))
        self.observe(lambda change: act(change.new), "dragged")


def styled(widget: Any, *classes: str) -> Any:
    for name in classes:
        widget.add_class(name)
    return widget


def button(label: str, action: Callable[[], object], **traits: Any) -> Any:
    widget = ipywidgets.Button(description=label, **traits)
    widget.on_click(lambda _: action())
    return widget


def parts_of(widget: Any) -> Iterator[Any]:
    """Every widget inside one. Each stays registered, with all that its callbacks hold, until it is closed."""
    waiting = [widget]
    while waiting:
        part = waiting.pop()
        inside = [
            *getattr(part, "children", ()),
            *filter(None, (getattr(part, name, None) for name in ("layout", "style"))),
        ]
        yield from inside
        waiting += inside
