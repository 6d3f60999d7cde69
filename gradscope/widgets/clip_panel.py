"""The Clip tab: a threshold for the selected nodes and one for the parameters, and what they do."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import ipywidgets

from gradscope.clipping.adaptive import Adaptive, AutoClip, ZClip
from gradscope.clipping.strategies import GlobalNorm, PerTensorNorm, Strategy, UnitwiseClip, ValueClip
from gradscope.display import MAX_ROWS, count, number
from gradscope.plots.style import shortened
from gradscope.widgets import blocks
from gradscope.widgets.blocks import Block
from gradscope.widgets.pane import Pane, button, styled
from gradscope.widgets.state import Inspection


class _Choice(NamedTuple):
    make: Callable[..., Strategy]
    # The setting that the slider moves, and its range in powers of ten unless that follows the gradients.
    setting: str
    decades: tuple[float, float] | None = None


_CHOICES = {
    "GlobalNorm": _Choice(GlobalNorm, "max_norm"),
    "PerTensorNorm": _Choice(PerTensorNorm, "max_norm"),
    "ValueClip": _Choice(lambda max: ValueClip(-max, max), "max"),
    "UnitwiseClip": _Choice(UnitwiseClip, "ratio", (-5, 1)),
    "Adaptive": _Choice(Adaptive, "factor", (-0.5, 1)),
    "AutoClip": _Choice(AutoClip, "percentile", (0, 2)),
    "ZClip": _Choice(ZClip, "z", (-0.5, 1)),
}
_DECADES_BELOW, _STEP = 4, 0.02
_MAX_DECADE = 300


class _Threshold:
    """A strategy and a logarithmic slider. Until it is moved, the slider rests at the top and nothing is clipped."""

    def __init__(self, title: str, apply: Callable[[Strategy | None], None]) -> None:
        self._apply, self._following, self._active = apply, False, False
        self.title = styled(ipywidgets.Label(title), "gs-threshold-title")
        self._strategy = ipywidgets.Dropdown(options=list(_CHOICES), tooltip=f"The strategy for: {title.lower()}")
        self._slider = ipywidgets.FloatLogSlider(step=_STEP, readout_format=".3g")
        self._off = button("Off", lambda: apply(None))
        self._strategy.observe(self._changed, "value")
        self._slider.observe(self._changed, "value")
        self._norm = 1.0
        self._sent: deque[float] = deque(maxlen=64)
        self.widget = styled(ipywidgets.Box([self.title, self._strategy, self._slider, self._off]), "gs-threshold")

    def _changed(self, change: Any) -> None:
        if self._following or (change.owner is self._slider and self._is_echo(change.new)):
            return
        if change.owner is self._strategy:
            same_scale = _CHOICES[change.old].decades is _CHOICES[change.new].decades is None
            self._set_slider(self._slider.value if self._active and same_scale else None)
        else:
            self._sent.clear()
        if self._active or change.owner is self._slider:
            self._apply(self._chosen())

    def _is_echo(self, value: float) -> bool:
        """The page sends back a value that Python set if its own arithmetic rounds it differently. That is no drag."""
        echoed = [sent for sent in self._sent if sent != value and math.isclose(sent, value, rel_tol=1e-4)]
        if echoed and echoed[-1] != self._sent[-1]:
            self._set_slider(self._sent[-1])
        return bool(echoed)

    def _chosen(self) -> Strategy:
        choice = _CHOICES[self._strategy.value]
        return choice.make(**{choice.setting: float(f"{self._slider.value:.3g}")})

    def _set_slider(self, value: float | None) -> None:
        choice, top = _CHOICES[self._strategy.value], math.ceil(math.log10(self._norm) + 0.01)
        low, high = choice.decades or (top - _DECADES_BELOW, top)
        if value is not None:
            value = min(max(value, 10.0**-_MAX_DECADE), 10.0**_MAX_DECADE)
            # The range grows to hold the value, and shifts so that the value is on a step.
            exponent = math.log10(value)
            low, high = exponent - _STEP * max(0, round((exponent - low) / _STEP)), max(high, exponent)
        value = value or 10.0**high
        if not self._sent or value != self._sent[-1]:
            self._sent.append(value)
        self._following = True
        with self._slider.hold_sync(), self._slider.hold_trait_notifications():
            self._slider.min, self._slider.max, self._slider.value = low, high, value
            self._slider.description = choice.setting
        self._following = False

    def follow(self, strategy: Strategy | None, norm: float, *, enabled: bool) -> None:
        """Show the clip that the state has, for gradients of about this norm."""
        norm = min(max(norm, 10.0**-_MAX_DECADE), 10.0**_MAX_DECADE) if 0 < norm < math.inf else 1.0
        moved, self._norm, self._active = norm != self._norm, norm, strategy is not None
        self._strategy.disabled = self._slider.disabled = not enabled
        self._off.disabled = strategy is None
        name = type(strategy).__name__
        if name not in _CHOICES:
            self._set_slider(None)
        elif moved or strategy != self._chosen():
            self._following = True
            self._strategy.value = name
            self._set_slider(getattr(strategy, _CHOICES[name].setting))


def _spelled(strategy: Strategy) -> str:
    return f"gs.{strategy!r}" if type(strategy).__name__ in _CHOICES else repr(strategy)


def _node_clips_code(state: Inspection) -> str:
    keys: dict[str, list[str | int]] = defaultdict(list)
    for key, strategy in state.node_clips.items():
        keys[_spelled(strategy)] += [key] if isinstance(key, str) else state.find(key)
    entries = []
    for spelled, alike in keys.items():
        entries += (
            [f"{key!r}: {spelled}" for key in alike]
            if len(alike) <= 3
            else [f"**dict.fromkeys({_listed(alike)}, {spelled})"]
        )
    return "{" + ", ".join(entries) + "}"


def _listed(keys: list[str | int]) -> str:
    """A list display in which evenly spaced ids, as a loop makes them, are ranges."""
    items, ids = (
        [repr(key) for key in keys if isinstance(key, str)],
        sorted(key for key in keys if isinstance(key, int)),
    )
    start = 0
    while start < len(ids):
        stop = start + 1
        while stop < len(ids) and ids[stop] - ids[stop - 1] == ids[start + 1] - ids[start]:
            stop += 1
        is_run = stop - start > 3
        items.append(
            f"*range({ids[start]}, {ids[stop - 1] + 1}, {ids[start + 1] - ids[start]})" if is_run else str(ids[start])
        )
        start = stop if is_run else start + 1
    return f"[{', '.join(items)}]"


def clip_code(state: Inspection) -> str:
    """The Python that applies the clips on show at every training step."""
    settings = [f"clip={_spelled(state.clip)}"] if state.clip else []
    settings += [f"node_clips={_node_clips_code(state)}"] if state.node_clips else []
    return "debugger = gs.GradientDebugger(\n    params,\n" + "".join(f"    {setting},\n" for setting in settings) + ")"


def clip_blocks(state: Inspection) -> list[Block]:
    if state.clip is None and not state.node_clips:
        return [blocks.text("Drag a threshold to replay backward with it. The trace and every .grad stay as they are.")]
    results, recording = state.replayed.clipping, state.recording
    clipped = [result for result in results if result.was_clipped]
    rows = [
        [
            blocks.link(recording, recording.tensor_map[result.tensor_id]),
            number(result.original_norm),
            number(result.clipped_norm),
            blocks.chip("yes", "warning") if result.was_clipped else "no",
        ]
        for result in (results if len(results) <= MAX_ROWS else (clipped or results)[:MAX_ROWS])
    ]
    learning = isinstance(state.clip, Adaptive | AutoClip | ZClip)
    lesson = " This strategy learns its limit from earlier steps, so it clips nothing in a single one." * learning
    return [
        blocks.text(
            f"{len(clipped):,} of {count(len(results), 'gradient')} clipped.{lesson} To keep this in training:"
        ),
        blocks.code(clip_code(state)),
        blocks.table(["ClippingResult", "original_norm", "clipped_norm", "was_clipped"], rows, len(results)),
    ]


class ClipPanel:
    """`change` gives the state for one change, after which the inspector is redrawn or shows the error."""

    def __init__(self, change: Callable[[], AbstractContextManager[Inspection]], result: Pane) -> None:
        self._change = change
        self._nodes = _Threshold("Selection", self._clip_selection)
        self._parameters = _Threshold("All parameters", self._clip_parameters)
        self._reset = styled(button("Reset", self._clip_nothing), "gs-reset")
        rows = [styled(self._nodes.widget, "gs-on-nodes"), styled(self._parameters.widget, "gs-on-parameters")]
        self.widget = styled(ipywidgets.VBox([*rows, result, self._reset]), "gs-panel", "gs-clip")

    def _clip_selection(self, strategy: Strategy | None) -> None:
        with self._change() as state:
            state.clip_selection(strategy)

    def _clip_parameters(self, strategy: Strategy | None) -> None:
        with self._change() as state:
            state.set_clips(strategy, state.node_clips)

    def _clip_nothing(self) -> None:
        with self._change() as state:
            state.set_clips(None, state.trace.node_clips)

    def follow(self, state: Inspection) -> None:
        norms, selection, can_replay = state.painter.recorded.norms, state.selection, bool(state.trace.passes)
        chosen = (
            shortened(state.recording.label(selection[0]), 16) if len(selection) == 1 else count(len(selection), "node")
        )
        self._nodes.title.value = f"Selection: {chosen}" if selection else "No selection"
        largest = float(norms[list(selection)].max(initial=0))
        self._nodes.follow(state.clip_of_selection(), largest, enabled=can_replay and bool(selection))
        self._parameters.follow(state.clip, math.hypot(*norms[state.recording.parameters]), enabled=can_replay)
        self._reset.layout.display = "none" if state.replayed is state.trace else None
