"""Following the notebook's theme."""

import anywidget
import traitlets

from gradscope.plots.style import THEMES, Theme
from gradscope.widgets.assets import script, stylesheet


class ThemeProbe(anywidget.AnyWidget):
    """An invisible child of a box with the class `gradscope`. It brings theme.css and reports what plots need."""

    _esm = script("probe.js")
    _css = stylesheet("theme.css")

    name = traitlets.Enum(list(THEMES), "light").tag(sync=True)
    # Of the box, in CSS pixels.
    width = traitlets.Int(900).tag(sync=True)

    @property
    def theme(self) -> Theme:
        return THEMES[str(self.name)]
