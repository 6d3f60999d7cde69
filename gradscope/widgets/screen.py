"""Keeping the inspector's panes in step with its state, and turning their actions into changes of it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from gradscope.plots.scene import build_scene
from gradscope.widgets import views
from gradscope.widgets.check_panel import check_blocks
from gradscope.widgets.clip_panel import clip_blocks
from gradscope.widgets.details import details
from gradscope.widgets.listing import Listing
from gradscope.widgets.pane import Pane
from gradscope.widgets.pictures import FlowPicture
from gradscope.widgets.state import Inspection

# Below this width the graph sits above the other panes, as in static/inspector.css.
_NARROW = 760
_SIDE_SHARE = 0.52
_MIN_SIDE_WIDTH = 280
_PANEL_PADDING = 28


def side_width(width: int) -> int:
    """The width of the panes beside the graph, in an inspector this wide."""
    return max(_MIN_SIDE_WIDTH, width if width < _NARROW else round(width * _SIDE_SHARE))


class Screen:
    """Sends each pane its data again only when what that was built from has changed."""

    def __init__(self, state: Inspection, panes: dict[str, Pane]) -> None:
        self.state, self._panes = state, panes
        # What each pane's trait was last built from.
        self._sources: dict[tuple[str, str], tuple[object, ...]] = {}
        self._flow: dict[tuple[int, str], FlowPicture] = {}

    @cached_property
    def _listing(self) -> Listing:
        return Listing(self.state.folding)

    def act(self, action: dict[str, Any]) -> None:
        state = self.state
        match action:
            case {"type": "pick", "key": str(key), "add": bool(add)}:
                state.pick(key, add)
            case {"type": "toggle", "key": str(key)}:
                state.toggle(key)
            case {"type": "node", "node": int(node)}:
                state.select(state.find(node))
            case {"type": "position", "position": int(position) | float(position)}:
                state.select_position(position)
            case {"type": "line", "file": int(file), "line": int(line)}:
                state.select(self._listing.lines[file][line])
            case {"type": "match", "index": int(index)}:
                state.select(self._listing.entries[index][1])
            case {"type": "finding", "index": int(index)}:
                state.focus(index)
            case {"type": "iteration", "iteration": int(iteration)}:
                state.show_iteration(iteration)
            case {"type": "color", "color": str(color)}:
                state.set_color(color)
            case {"type": "clear"}:
                state.select([])

    def _update(self, pane: str, trait: str, sources: tuple[object, ...], build: Callable[[], object]) -> None:
        if self._sources.get((pane, trait)) != sources:
            setattr(self._panes[pane], trait, build())
            self._sources[pane, trait] = sources

    def _draw_flow(self, width: int, theme: str) -> object:
        if (width, theme) not in self._flow:
            self._flow = {(width, theme): FlowPicture(self.state, width, theme)}
        return self._flow[width, theme].draw(self.state)

    def _refresh_flow(self, width: int, theme: str) -> None:
        sources = self.state.painter.gradients, width, theme
        self._update("flow", "data", sources, lambda: self._draw_flow(width, theme))

    def refresh_graph(self) -> None:
        """What the first paint needs."""
        state, update = self.state, self._update
        painter, chosen = state.painter, (state.selection, state.group)
        with self._panes["graph"].hold_sync():
            update("graph", "data", (painter, state.outline), lambda: build_scene(painter, state.drawn))
            self._panes["graph"].marks = views.graph_marks(state)
        update("details", "data", (painter, *chosen), lambda: details(state))
        update("summary", "data", (state.report is None,), lambda: views.summary(state))

    def refresh(self, width: int, theme: str) -> None:
        """Rebuild what has changed, beginning with what the user is most likely waiting for."""
        state, update, width = self.state, self._update, side_width(width)
        painter, selection = state.painter, state.selection
        update("clip", "data", (state.replayed, state.clip), lambda: clip_blocks(state))
        # At first the graph is what is awaited. Later a changed flow plot is, as when a threshold is dragged.
        if self._flow:
            self._refresh_flow(width, theme)
        self.refresh_graph()
        self._refresh_flow(width, theme)
        update("flow", "marks", selection, lambda: views.flow_marks(state))
        update("source", "data", (painter,), lambda: self._listing.files(painter))
        update("source", "marks", selection, lambda: {"lines": self._listing.lines_of(selection)})
        update("graph", "index", (), self._listing.index)
        result = state.check_result
        checked = selection if len(selection) == 1 and result is not None and selection[0] in result.verdicts else ()
        sources = id(result), painter.verdicts, checked, width, theme
        update("check", "data", sources, lambda: check_blocks(state, width - _PANEL_PADDING, theme))
